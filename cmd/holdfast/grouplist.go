package main

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
)

func (a *app) listGroupsCommand() *cobra.Command {
	screen := a.newScreen()
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the groups of a namespace, with their topics, members, backlog and dead letters",
		Example: "  holdfast group list --namespace shop",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return screen.finish(a.listGroups(cmd.Context(), screen)) },
	}
	a.addManagementFlag(cmd)
	screen.addJSONFlag(cmd)
	a.addTimeoutFlag(cmd)
	return cmd
}

func (a *app) addManagementFlag(cmd *cobra.Command) {
	cmd.Flags().Var((*nameFlag)(&a.broker.ManagementURL), "management-url",
		"the `URL` of RabbitMQ's HTTP API, with its login, which also knows groups of the first release (or set "+managementVariable+")")
}

// useManagement is only for the commands that have the flag, so that a mistake in the variable stops no other.
func (a *app) useManagement() {
	a.broker.ManagementURL = cmp.Or(a.broker.ManagementURL, a.getenv(managementVariable))
}

func (a *app) listGroups(ctx context.Context, s *screen) error {
	a.useManagement()
	bus, _, err := a.newAdminBus()
	if err != nil {
		return err
	}
	defer disconnect(bus)
	var list eventbus.GroupList
	if err := a.work(ctx, "asking the broker", func(ctx context.Context, _ *progress) (err error) {
		list, err = bus.Groups(ctx)
		return err
	}); err != nil {
		return err
	}
	for _, g := range list.Groups {
		if err := s.listGroup(g); err != nil {
			return err
		}
	}
	if err := s.flush(); err != nil {
		return err
	}
	if len(list.Groups) == 0 {
		a.console.say("found no group; check --namespace")
	}
	for _, g := range list.Groups {
		a.sayCaveat(g)
	}
	if list.Caveat != "" {
		a.console.say("the list may be incomplete: %s", list.Caveat)
	}
	return nil
}

func (a *app) sayCaveat(g eventbus.GroupInfo) {
	if g.Caveat != "" {
		a.console.say("group %q: %s", g.Name, g.Caveat)
	}
}

func (s *screen) listGroup(g eventbus.GroupInfo) error {
	if s.json {
		return s.object(struct {
			Group      string   `json:"group"`
			Topics     []string `json:"topics"`
			Members    int      `json:"members"`
			Backlog    int64    `json:"backlog"`
			Dead       int64    `json:"dead"`
			Ordered    bool     `json:"ordered,omitempty"`
			Partitions int      `json:"partitions,omitempty"`
			Paused     bool     `json:"paused,omitempty"`
			Caveat     string   `json:"caveat,omitempty"`
		}{g.Name, append([]string{}, g.Topics...), g.Members, g.Backlog, g.Dead, g.Ordered, g.Partitions, g.Paused, g.Caveat})
	}
	var ordered, state string
	if g.Ordered {
		ordered = "yes"
	}
	if g.Paused {
		state = "paused"
	}
	return s.row([]field{
		{"group", g.Name}, {"members", strconv.Itoa(g.Members)}, {"backlog", strconv.FormatInt(g.Backlog, 10)}, {"dead", strconv.FormatInt(g.Dead, 10)},
		{"ordered", ordered}, {"partitions", formatNumber(g.Partitions)}, {"state", state}, {"topics", strings.Join(g.Topics, " ")},
	})
}
