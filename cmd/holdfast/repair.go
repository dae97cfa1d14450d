package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/transport"
)

// repair is one of the two things that can be done to dead letters.
type repair struct {
	fate             transport.Fate
	verb, past, help string
	plan             string // takes a count and the group
	afterError       string
}

var (
	replay = repair{
		fate: transport.Replay, verb: "replay", past: "replayed", help: "Deliver dead letters to their group again, and to no other",
		plan:       "replay %s to group %q, and to no other",
		afterError: "nothing is lost: run it again for the rest, and a few may then come twice",
	}
	purge = repair{
		fate: transport.Remove, verb: "purge", past: "purged", help: "Delete dead letters permanently",
		plan:       "delete %s of group %q for good",
		afterError: "run it again for the rest",
	}
)

// repairing is one run of dead replay or dead purge.
type repairing struct {
	repair
	app       *app
	screen    *screen
	selection deadSelection
	consent   consent
	care      *ops.Care

	// What is acted on is what was shown. A filter would also pick what has arrived since, and so would an ID,
	// if its event has failed again.
	pending map[ops.Fingerprint]bool
	picked  preview
	expired int
}

func (a *app) repairCommand(kind repair) *cobra.Command {
	r := &repairing{repair: kind, app: a, screen: a.newScreen(), pending: map[ops.Fingerprint]bool{}}
	r.screen.rawFlag = showRaw
	var care ops.Care
	cmd := &cobra.Command{
		Use:   kind.verb + " --group NAME [ID...]",
		Short: kind.help,
		Long: kind.help + `.

Pick them by ID, by filters or with --all. It says what it will do and asks first,
and leaves alone the dead letters that arrive meanwhile.`,
		Example: "  holdfast dead " + kind.verb + " --group mail --cause timeout --dry-run",
		RunE: func(cmd *cobra.Command, args []string) error {
			s := &r.selection
			if err := cmp.Or(s.complete(args), r.takeCare(cmd, care)); err != nil {
				return err
			}
			switch narrowed := len(s.IDs) > 0 || s.filtered(); {
			case narrowed && s.All:
				return errors.New("--all means every dead letter, so it cannot go with IDs or filters")
			case !narrowed && !s.All:
				return usageError(cmd, fmt.Errorf("say which dead letters to %s: give IDs, a filter or --all", kind.verb))
			}
			return r.screen.finish(a.withGroup(s.group, func(g remoteGroup) error { return r.run(cmd.Context(), g) }))
		},
	}
	r.selection.addFlags(cmd)
	cmd.Flags().BoolVar(&r.selection.All, "all", false, "every dead letter of the group")
	if kind.fate == transport.Replay {
		cmd.Flags().Float64Var(&care.Rate, "rate", 0, "replay at most `N` a second, only while the group takes events, and stop if they are dead-lettered again")
		cmd.Flags().BoolVar(&care.KeepGoing, "keep-going", false, "with --rate, only limit the rate: do not wait for the group, or stop for new dead letters")
	}
	r.consent.addFlags(cmd)
	r.screen.addFlags(cmd)
	r.screen.addPayloadFlags(cmd)
	return cmd
}

func (r *repairing) takeCare(cmd *cobra.Command, care ops.Care) error {
	switch {
	case cmd.Flags().Changed("rate"):
		r.care = &care
		return care.Validate()
	case care.KeepGoing:
		return errors.New("--keep-going needs --rate; without that, a replay goes at full speed and does not stop by itself")
	}
	return nil
}

func (r *repairing) run(ctx context.Context, g remoteGroup) error {
	if err := r.screen.finish(r.screen.eachDead(ctx, g, r.selection, r.pick)); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	total := r.picked.count
	if total > 0 {
		r.announce(g)
	}
	if r.consent.dryRun {
		return nil
	}
	if total == 0 {
		return r.screen.result(r.verb, 0, 0, nil)
	}
	if err := r.app.confirm(ctx, r.consent); err != nil {
		return err
	}
	result, err := r.sweep(ctx, g)
	done := result.Done
	if result.Repeated > 0 {
		r.app.console.say("warning: the broker failed meanwhile, so up to %s may be handled twice", counted(result.Repeated, "event"))
	}
	if result.DiedAgain > 0 && !errors.Is(err, ops.ErrDiesAgain) {
		r.app.console.say("warning: %d of the replayed events were dead-lettered again", result.DiedAgain)
	}
	switch tally := fmt.Sprintf("%s %d of %s", r.past, done, counted(total, "dead letter")); {
	case errors.Is(err, ops.ErrDiesAgain):
		err = fmt.Errorf("stopped, because %w: %s, and %d of those are dead letters again; fix the cause, or give --keep-going", err, tally, result.DiedAgain)
	case err != nil:
		err = fmt.Errorf("%w; %s; %s", err, tally, r.afterError)
	case done < total:
		err = fmt.Errorf("%s; the rest have gone since they were picked, or somebody else is reading them", tally)
	default:
		r.app.console.say("%s %s", r.past, counted(done, "dead letter"))
	}
	return r.screen.result(r.verb, total, done, err)
}

func (r *repairing) pick(ctx context.Context, d eventbus.Dead) error {
	if r.picked.count == ops.MaxPicked {
		return fmt.Errorf("more than %d dead letters match, which is the limit of one run; use --limit", ops.MaxPicked)
	}
	r.picked.add(func() []field { return r.screen.deadRow(ctx, d) })
	if d.Message.Expired() {
		r.expired++
	}
	if r.consent.dryRun {
		return r.screen.listDead(ctx, d)
	}
	r.pending[ops.FingerprintOf(d)] = true
	return nil
}

func (r *repairing) announce(g remoteGroup) {
	console, plan := r.app.console, fmt.Sprintf(r.plan, counted(r.picked.count, "dead letter"), g.name)
	if r.consent.dryRun {
		console.say("dry run: this would %s", plan)
	} else {
		console.say("this will %s:\n%s", plan, &r.picked)
	}
	if r.fate == transport.Replay && r.expired > 0 {
		console.say("warning: %d of them expired, and will be dead-lettered again without being handled", r.expired)
	}
}

// sweep gives the pending dead letters their fate. After a signal it picks no more, and waits a moment for
// those that are on their way, so that the count is right.
func (r *repairing) sweep(signalled context.Context, g remoteGroup) (result ops.Progress, err error) {
	err = r.app.work(signalled, "finding the dead letters again", func(stopped context.Context, p *progress) (err error) {
		result, err = ops.Repair{
			Group: g.name, Fate: r.fate, Count: r.picked.count, Care: r.care, Grace: grace,
			Picks: func(d transport.Dead) bool { return r.pending[ops.FingerprintOf(d)] },
			Report: func(now ops.Progress) {
				if now.Waiting == "" {
					p.report("%s %d of %d", r.past, now.Done, r.picked.count)
				} else {
					p.report("%s %d of %d, and waiting for %s", r.past, now.Done, r.picked.count, now.Waiting)
				}
			},
		}.Run(stopped, g.bus)
		return err
	})
	return result, err
}

// result tells a script how far a change got, and returns the change's own error before any other.
func (s *screen) result(action string, picked, done int, err error) error {
	if !s.json {
		return err
	}
	printErr := s.object(struct {
		Action string `json:"action"`
		Picked int    `json:"picked"`
		Done   int    `json:"done"`
	}{action, picked, done})
	return cmp.Or(err, printErr)
}
