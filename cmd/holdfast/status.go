package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// remoteGroup is the group that --group names.
type remoteGroup struct {
	eventbus.Group
	name string
	bus  *eventbus.Bus
}

func addGroupFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().Var((*nameFlag)(name), "group", "the group's `name`; a subscription that sets none has service@topic")
}

func addQueueFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().Var((*nameFlag)(name), "queue", "on RabbitMQ, the `name` of the group's queue, if it has one of its own")
}

func (a *app) useQueue(group, queue string) error {
	if queue != "" {
		a.broker.Queues = map[string]string{group: queue}
	}
	return refuseURL("--queue", queue)
}

// newAdminBus returns a bus that only looks into groups and changes them.
func (a *app) newAdminBus() (*eventbus.Bus, transport.Transport, error) {
	a.broker.AdminOnly = true
	return a.newBus(eventbus.Config{Logger: a.console.logger()})
}

// withGroup runs use on a group, which it does not join.
func (a *app) withGroup(name string, use func(remoteGroup) error) error {
	if name == "" {
		return errors.New("no group: give --group")
	}
	if err := refuseURL("--group", name); err != nil {
		return err
	}
	bus, _, err := a.newAdminBus()
	if err != nil {
		return err
	}
	defer disconnect(bus)
	err = use(remoteGroup{bus.Group(name), name, bus})
	switch {
	case err != nil && strings.Contains(err.Error(), "a name of its own"): // the transport has no sentinel for it
		return fmt.Errorf("%w; give that name with --queue", err)
	case errors.Is(err, transport.ErrNoGroup):
		return fmt.Errorf("%w; check --group and --namespace, or see \"holdfast group list\"", err)
	}
	return err
}

func (a *app) statusCommand() *cobra.Command {
	var (
		screen       = a.newScreen()
		group, queue string
	)
	cmd := &cobra.Command{
		Use:     "status --group NAME",
		Short:   "Count a group's backlog, members and dead letters",
		Example: "  holdfast status --group mail",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.useQueue(group, queue); err != nil {
				return err
			}
			return a.withGroup(group, func(g remoteGroup) error { return a.status(cmd.Context(), g, screen) })
		},
	}
	addGroupFlag(cmd, &group)
	addQueueFlag(cmd, &queue)
	screen.addJSONFlag(cmd)
	a.addTimeoutFlag(cmd)
	return cmd
}

func (a *app) status(ctx context.Context, g remoteGroup, s *screen) error {
	var status eventbus.GroupStatus
	err := a.work(ctx, "asking the broker", func(ctx context.Context, _ *progress) (err error) {
		status, err = g.Status(ctx)
		return err
	})
	switch {
	case err != nil:
		return err
	case s.json:
		return s.finish(s.object(struct {
			Group   string `json:"group"`
			Backlog int64  `json:"backlog"`
			Members int    `json:"members"`
			Dead    int64  `json:"dead"`
			Paused  bool   `json:"paused,omitempty"`
		}{g.name, status.Backlog, status.Members, status.Dead, status.Paused}))
	}
	fields := []field{
		{"group", g.name}, {"backlog", strconv.FormatInt(status.Backlog, 10)},
		{"members", strconv.Itoa(status.Members)}, {"dead", strconv.FormatInt(status.Dead, 10)},
	}
	if status.Paused {
		fields = append(fields, field{"state", "paused"})
	}
	return s.finish(s.row(fields))
}
