package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
)

func (a *app) groupCommand() *cobra.Command {
	return family("group", "List, pause, change and delete groups",
		a.listGroupsCommand(), a.unbindCommand(), a.renameCommand(), a.orderCommand(), a.deleteGroupCommand(),
		a.pauseCommand("pause", "Stop a group on every replica, and leave its events in the broker", "paused", eventbus.Group.Pause),
		a.pauseCommand("resume", "Resume a paused group on every replica", "running", eventbus.Group.Resume))
}

// pauseCommand returns a command that calls change, after which the group has the given state.
func (a *app) pauseCommand(name, short, state string, change func(eventbus.Group, context.Context) error) *cobra.Command {
	var (
		screen = a.newScreen()
		group  string
	)
	cmd := &cobra.Command{
		Use:     name + " --group NAME",
		Short:   short,
		Example: "  holdfast group " + name + " --group mail",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withGroup(group, func(g remoteGroup) error {
				if err := a.work(cmd.Context(), "telling the broker", func(ctx context.Context, _ *progress) error { return change(g.Group, ctx) }); err != nil {
					return err
				}
				if screen.json {
					return screen.finish(screen.object(struct {
						Group string `json:"group"`
						State string `json:"state"`
					}{g.name, state}))
				}
				return screen.finish(screen.row([]field{{"group", g.name}, {"state", state}}))
			})
		},
	}
	addGroupFlag(cmd, &group)
	screen.addJSONFlag(cmd)
	a.addTimeoutFlag(cmd)
	return cmd
}
