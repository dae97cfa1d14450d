package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/payload"
)

// minPruneAge is the age below which a body may well belong to an event that is on its way.
const minPruneAge = time.Hour

// pruning is one run of payload prune.
type pruning struct {
	app        *app
	screen     *screen
	consent    consent
	flags      payloadFlags
	olderThan  string
	namespaces []string // other than --namespace
	force      bool

	age      time.Duration
	before   time.Time
	store    payload.PrunableStore
	sharers  []sharer
	backlogs []string // as they were when it picked
}

func (a *app) payloadCommand() *cobra.Command {
	r := &pruning{app: a, screen: a.newScreen()}
	cmd := &cobra.Command{
		Use:   "prune --older-than AGE",
		Short: "Delete old stored bodies that no dead letter refers to",
		Long: `Delete the stored bodies that are older than AGE, except those of any group's dead letters.
It says what it will do and asks first.

An older event that is still waiting, in the broker, a spool or an outbox, loses its body.
So does a dead letter on another broker that shares the store.`,
		Example: "  holdfast payload prune --payload-store s3://shop-events/payloads --older-than 14d",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return r.screen.finish(r.run(cmd.Context())) },
	}
	flags := cmd.Flags()
	flags.Var((*nameFlag)(&r.olderThan), "older-than", "only the bodies of this `age` or more, such as 36h or 14d")
	flags.StringArrayVar(&r.namespaces, "also-namespace", nil, "another `namespace` of this broker that uses the store; repeat it for more")
	flags.BoolVar(&r.force, "force", false, "continue even if events that it cannot see may need the bodies")
	r.flags.addStoreFlag(cmd)
	r.consent.addFlags(cmd)
	r.screen.addJSONFlag(cmd)
	a.addManagementFlag(cmd)
	a.addTimeoutFlag(cmd)
	return family("payload", "Work with the store of large bodies", cmd)
}

func (r *pruning) run(ctx context.Context) (err error) {
	a := r.app
	var valid bool
	if r.age, valid = ops.ParseAge(strings.TrimSpace(r.olderThan)); !valid {
		return errors.New("give --older-than an age such as 36h or 14d")
	}
	r.before = time.Now().Add(-r.age)
	if r.store, err = a.openStore(ctx, r.flags); err != nil {
		return err
	}
	defer r.disconnect()
	if err := r.connect(); err != nil {
		return err
	}

	picked, risks, err := r.pick(ctx)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	if r.consent.dryRun {
		return r.rehearse(picked, risks)
	}
	if err := r.refusal(risks); err != nil {
		return err
	}
	if len(picked) == 0 {
		a.console.say("no stored body is older than %s and free of dead letters", formatTime(r.before))
		return r.screen.result("prune", 0, 0, nil)
	}
	var shown preview
	for _, name := range picked {
		shown.add(func() []field { return []field{{"name", name}} })
	}
	a.console.say("this will %s:\n%s", r.plan(picked), &shown)
	r.warn(risks)
	if err := a.confirm(ctx, r.consent); err != nil {
		return err
	}
	done, err := r.remove(ctx, picked)
	switch tally := fmt.Sprintf("deleted %d of %s", done, bodies(len(picked))); {
	case err != nil:
		err = fmt.Errorf("%w; %s", err, tally)
	case done < len(picked):
		a.console.say("%s; the events of the rest have become dead letters", tally)
	default:
		a.console.say("deleted %s", bodies(done))
	}
	return r.screen.result("prune", len(picked), done, err)
}

func bodies(n int) string {
	if n == 1 {
		return "1 stored body"
	}
	return fmt.Sprintf("%d stored bodies", n)
}

func (r *pruning) plan(picked []string) string {
	return fmt.Sprintf("delete %s from before %s for good, in %s", bodies(len(picked)), formatTime(r.before), r.app.storeName(r.flags))
}

func (r *pruning) warn(risks []string) {
	var names []string
	for _, s := range r.sharers {
		names = append(names, s.name)
	}
	r.app.console.say("it keeps those of the dead letters in %s; any other namespace or broker that uses this store loses its own", strings.Join(names, " and "))
	for _, risk := range risks {
		r.app.console.say("warning: %s", risk)
	}
	for _, backlog := range r.backlogs {
		r.app.console.say("warning: %s; any that are older than --older-than lose their bodies", backlog)
	}
}

func (r *pruning) refusal(risks []string) error {
	if r.force || len(risks) == 0 {
		return nil
	}
	return fmt.Errorf("events may still need old bodies, so nothing was changed; fix this, or give --force:\n%s", strings.Join(risks, "\n"))
}

func (r *pruning) rehearse(picked, risks []string) (err error) {
	for _, name := range picked {
		if r.screen.json {
			err = r.screen.object(map[string]string{"name": name})
		} else {
			err = r.screen.row([]field{{"name", name}})
		}
		if err != nil {
			return err
		}
	}
	err, refusal := r.screen.flush(), r.refusal(risks)
	r.app.console.say("dry run: this would %s", r.plan(picked))
	if refusal == nil {
		r.warn(risks)
	}
	return cmp.Or(refusal, err)
}

// pick returns the names of what would be deleted, oldest first, and the reasons against doing so.
func (r *pruning) pick(ctx context.Context) (picked, risks []string, err error) {
	err = r.app.work(ctx, "asking the broker", func(ctx context.Context, p *progress) error {
		found, err := r.survey(ctx, p)
		if err != nil {
			return err
		}
		_, err = r.prune(ctx, found, storeView{
			list: func(yield func(string, error) bool) {
				p.report("listing the store")
				read := 0
				for name, err := range r.store.List(ctx) {
					read++
					if p.report("listed %d stored bodies", read); !yield(name, err) {
						return
					}
				}
			},
			remove: func(name string) error {
				if picked = append(picked, name); len(picked) > ops.MaxPicked {
					return fmt.Errorf("more than %d bodies are that old, which is the limit of one run; begin with a greater --older-than", ops.MaxPicked)
				}
				return nil
			},
		})
		risks, r.backlogs = found.risks, found.backlogs
		return err
	})
	slices.Sort(picked)
	return picked, risks, err
}

// remove looks at the broker again, since the question may have been open for long. It deletes only what was picked.
func (r *pruning) remove(ctx context.Context, picked []string) (done int, err error) {
	err = r.app.work(ctx, "asking the broker again", func(ctx context.Context, p *progress) error {
		found, err := r.survey(ctx, p)
		if err != nil {
			return err
		}
		done, err = r.prune(ctx, found, storeView{
			list: func(yield func(string, error) bool) {
				if err := r.refusal(found.risks); err != nil { // the dead letters have been read by now
					yield("", err)
					return
				}
				for i, name := range picked {
					if p.report("went through %d of %d stored bodies", i, len(picked)); !yield(name, nil) {
						return
					}
				}
			},
			remove: func(name string) error { return r.store.Delete(ctx, name) },
		})
		return err
	})
	return done, err
}

func (r *pruning) prune(ctx context.Context, found *survey, view storeView) (int, error) {
	view.Store = r.store
	packer, err := payload.New(payload.Config{Store: view})
	if err != nil {
		return 0, err
	}
	n, err := packer.Prune(ctx, r.before, found.dead...)
	return n, cmp.Or(errors.Unwrap(err), err) // the library's wording would be wrong for a view
}

// storeView lets [payload.Packer.Prune] decide which bodies can go, and the command what then happens to them.
type storeView struct {
	payload.Store
	list   iter.Seq2[string, error]
	remove func(name string) error
}

func (v storeView) List(context.Context) iter.Seq2[string, error] { return v.list }
func (v storeView) Delete(_ context.Context, name string) error   { return v.remove(name) }
