package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/ops"
)

func (a *app) deadCommand() *cobra.Command {
	cmd := family("dead", "Count, list, replay and purge a group's dead letters",
		a.deadSummaryCommand(), a.deadListCommand(), a.deadShowCommand(), a.repairCommand(replay), a.repairCommand(purge))
	a.addTimeoutFlag(cmd)
	return cmd
}

// deadSelection is the dead letters that a command's arguments and flags pick.
type deadSelection struct {
	group, causeID string
	eventbus.DeadFilter
}

func (s *deadSelection) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	addGroupFlag(cmd, &s.group)
	flags.Var((*nameFlag)(&s.Topic), "topic", "only those of this topic or `pattern`")
	flags.Var((*nameFlag)(&s.Key), "key", "only those with this `key`")
	flags.Var((*nameFlag)(&s.Cause), "cause", "only those whose cause has this `text`, in any letter case")
	flags.Var((*nameFlag)(&s.causeID), "cause-id", "only those of the cause that \"dead summary\" shows with this `ID`")
	addPeriodFlags(cmd, "dead-lettered", &s.Since, &s.Until)
	flags.Var((*limitFlag)(&s.Limit), "limit", "only the oldest `N` that match; 0 is all")
}

func (s *deadSelection) complete(args []string) (err error) {
	if s.IDs, err = parseIDs(args); err != nil {
		return err
	}
	if s.causeID = strings.ToLower(strings.TrimSpace(s.causeID)); s.causeID != "" && !ops.IsCauseID(s.causeID) {
		return fmt.Errorf(`--cause-id is %.40q, which is not an ID as "dead summary" shows them; --cause takes a part of the text`, s.causeID)
	}
	if len(s.IDs) > 0 && s.Limit > 0 {
		return errors.New("--limit would leave out some of the IDs; give one or the other")
	}
	return checkPeriod(s.Since, s.Until)
}

func (s *deadSelection) filtered() bool {
	return s.Topic != "" || s.Key != "" || s.Cause != "" || s.causeID != "" || !s.Since.IsZero() || !s.Until.IsZero() || s.Limit > 0
}

// eachDead shows visit each dead letter that s picks, and leaves it in place. An ID that picks none is an error.
func (s *screen) eachDead(ctx context.Context, g remoteGroup, sel deadSelection, visit func(context.Context, eventbus.Dead) error) error {
	a, unseen, picked := s.app, map[string]bool{}, 0
	for _, id := range sel.IDs {
		unseen[id] = true
	}
	err := a.work(ctx, "reading the dead letters", func(stopped context.Context, p *progress) error {
		filter := sel.DeadFilter
		filter.Limit, filter.Progress = 0, func(read, _ int) { p.report("read %d dead letters, and picked %d", read, picked) }
		for d, err := range ops.ReadDead(oversee.WithManners(stopped, oversee.Manners{}), g.Group, filter, grace) {
			if err != nil {
				return err
			}
			if sel.causeID != "" && s.letter(stopped, d).CauseID != sel.causeID {
				continue
			}
			if err := p.print(func() error { return visit(stopped, d) }); err != nil {
				return err
			}
			delete(unseen, d.Message.ID)
			if picked++; picked == sel.Limit {
				break
			}
		}
		return nil
	})
	none := fmt.Sprintf("group %q has no dead letter", g.name)
	if sel.filtered() {
		none += " that matches"
	}
	switch missing := slices.DeleteFunc(slices.Clone(sel.IDs), func(id string) bool { return !unseen[id] }); {
	case err != nil:
		return err
	case len(missing) == 1:
		return fmt.Errorf("%s with the ID %q", none, missing[0])
	case len(missing) > 1:
		return fmt.Errorf("%s for %d of the IDs, such as %q", none, len(missing), missing[:min(len(missing), previewRows)])
	case picked == 0:
		a.console.say("%s", none)
	}
	return nil
}

func (a *app) deadListCommand() *cobra.Command {
	screen := a.newScreen()
	screen.rawFlag = showRaw
	return a.deadReader(screen, screen.listDead, &cobra.Command{
		Use:     "list --group NAME [ID...]",
		Short:   "List dead letters, oldest first, and leave them in place",
		Example: "  holdfast dead list --group mail --since 2h --cause timeout",
	})
}

const showRaw = `"holdfast dead show --raw"`

func (a *app) deadShowCommand() *cobra.Command {
	screen := a.newScreen()
	cmd := a.deadReader(screen, screen.showDead, &cobra.Command{
		Use:     "show --group NAME [ID...]",
		Short:   "Print dead letters in full, and leave them in place",
		Example: "  holdfast dead show --group mail --key 42",
	})
	screen.addRawFlag(cmd)
	return cmd
}

// deadReader makes cmd show each dead letter that it picks.
func (a *app) deadReader(screen *screen, show func(context.Context, eventbus.Dead) error, cmd *cobra.Command) *cobra.Command {
	var s deadSelection
	s.addFlags(cmd)
	screen.addFlags(cmd)
	screen.addPayloadFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := s.complete(args); err != nil {
			return err
		}
		return screen.finish(a.withGroup(s.group, func(g remoteGroup) error { return screen.eachDead(cmd.Context(), g, s, show) }))
	}
	return cmd
}

// letter redacts a dead letter whose body is not to be printed.
func (s *screen) letter(ctx context.Context, d eventbus.Dead) ops.Letter {
	return s.viewer().Letter(s.searchable(ctx, d))
}

// searchable unpacks a dead letter, if redacting its cause needs that.
func (s *screen) searchable(ctx context.Context, d eventbus.Dead) eventbus.Dead {
	if len(s.policy.Fields) > 0 { // the cause may quote such a field, which the service did not know to hide
		var p *packed
		if d.Message, p = s.unpack(ctx, d.Message); p != nil && p.Error != "" {
			s.explainUnsearched(ctx, d.Message.ID, p)
		}
	}
	return d
}

func (s *screen) deadRow(ctx context.Context, d eventbus.Dead) []field {
	shown, _ := s.viewer().Dead(s.searchable(ctx, d))
	m, cause := d.Message, shown.Cause
	return []field{
		{"dead at", formatTime(d.Time)}, {"id", m.ID}, {"topic", m.Topic}, {"key", m.Key},
		{"attempts", strconv.Itoa(d.Attempts)}, {"cause", shorten(cause)},
	}
}

func (s *screen) listDead(ctx context.Context, d eventbus.Dead) error {
	if s.json {
		return s.showDead(ctx, d)
	}
	return s.row(s.deadRow(ctx, d))
}

func (s *screen) showDead(ctx context.Context, d eventbus.Dead) error {
	m, cause, p := s.view(ctx, d.Message, d.Cause)
	if s.json {
		return s.object(struct {
			DeadAt   time.Time `json:"dead_at,omitzero"`
			Attempts int       `json:"attempts"`
			Cause    string    `json:"cause"`
			jsonEvent
		}{d.Time.UTC(), d.Attempts, cause, newJSONEvent(m, p)})
	}
	return s.describe(slices.Concat([]field{
		{"id", m.ID}, {"topic", m.Topic}, {"key", m.Key}, {"version", formatNumber(m.Version)}, {"source", m.Source},
		{"time", formatTime(m.Time)}, {"expires at", formatTime(m.ExpiresAt)},
		{"correlation id", m.CorrelationID}, {"causation id", m.CausationID},
		{"dead at", formatTime(d.Time)}, {"attempts", strconv.Itoa(d.Attempts)}, {"cause", cause},
		{"content type", m.ContentType}, {"payload", p.String()},
	}, headerFields(m.Headers), []field{{"body", string(m.Body)}}))
}
