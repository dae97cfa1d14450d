package main

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/ops"
)

func (a *app) deadSummaryCommand() *cobra.Command {
	var s deadSelection
	screen := a.newScreen()
	cmd := &cobra.Command{
		Use:   "summary --group NAME",
		Short: "Count dead letters by cause, ignoring IDs and numbers in it, and leave them in place",
		Long: `Count dead letters by cause, the most frequent first, and leave them in place.

A star in a cause stands for an ID, a number or a value. The other commands of
"holdfast dead" take a cause's ID as --cause-id.`,
		Example: "  holdfast dead summary --group mail --since 2h",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.complete(nil); err != nil {
				return err
			}
			return screen.finish(a.withGroup(s.group, func(g remoteGroup) error {
				var summary ops.Summary
				if err := screen.eachDead(cmd.Context(), g, s, func(ctx context.Context, d eventbus.Dead) error {
					summary.Add(screen.letter(ctx, d))
					return nil
				}); err != nil {
					return err
				}
				return screen.summary(&summary)
			}))
		},
	}
	s.addFlags(cmd)
	screen.addFlags(cmd)
	screen.addPayloadFlags(cmd)
	return cmd
}

func (s *screen) summary(summary *ops.Summary) (err error) {
	causes := summary.Causes()
	if others := summary.Others; others.Count > 0 {
		others.Pattern = "all causes after the first " + strconv.Itoa(ops.MaxCauses)
		causes = append(causes, others)
	}
	for _, c := range causes {
		if s.json {
			err = s.object(struct {
				ID    string    `json:"cause_id,omitempty"`
				Cause string    `json:"cause"`
				Count int       `json:"count"`
				First time.Time `json:"first,omitzero"`
				Last  time.Time `json:"last,omitzero"`
			}{c.ID, c.Pattern, c.Count, c.First.UTC(), c.Last.UTC()})
		} else {
			err = s.row([]field{{"count", strconv.Itoa(c.Count)}, {"first", formatTime(c.First)}, {"last", formatTime(c.Last)}, {"cause id", c.ID}, {"cause", c.Pattern}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
