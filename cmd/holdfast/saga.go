package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/database"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/ops"
)

// instancesListed is how many instances saga.Store.List returns at most.
const instancesListed = 100_000

func (a *app) sagaCommand() *cobra.Command {
	cmd := family("saga", "List, show and end the instances of sagas", a.sagaListCommand(), a.sagaShowCommand(), a.sagaEndCommand())
	a.addTimeoutFlag(cmd)
	return cmd
}

// sagaFlags say where the sagas are, and which is meant.
type sagaFlags struct {
	tableFlags
	name, outboxTable string
}

func (f *sagaFlags) addFlags(cmd *cobra.Command) {
	f.tableFlags.addFlags(cmd, "sagas'", "holdfast_saga")
	cmd.Flags().Var((*nameFlag)(&f.name), "saga", "the saga's `name`")
}

// withSagas runs use on a store whose own tables exist. The outbox's are needed only to delete timers.
func (a *app) withSagas(f sagaFlags, mode database.FileMode, use func(*saga.Store) error) error {
	db, dialect, err := a.openTables(f.tableFlags, "sagas", mode)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	box, err := outbox.New(db, outbox.Config{Dialect: dialect, Table: f.outboxTable})
	if err != nil {
		return err
	}
	store, err := saga.NewStore(box, saga.StoreConfig{Table: f.table})
	if err != nil {
		return err
	}
	if err = use(store); errors.Is(err, saga.ErrSchema) {
		return explainTables("sagas", err)
	}
	return err
}

func (a *app) sagaListCommand() *cobra.Command {
	var f sagaFlags
	var state string
	q, screen := saga.Query{Limit: 100}, a.newScreen()
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List instances, oldest first",
		Example: "  holdfast saga list --saga checkout --state running --until 1h",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkPeriod(q.Since, q.Until); err != nil {
				return err
			}
			q.Saga, q.Limit = f.name, min(cmp.Or(q.Limit, instancesListed), instancesListed)
			return screen.finish(a.withSagas(f, database.ReadOnly, func(store *saga.Store) error {
				var found []saga.Info
				if err := a.ask(cmd.Context(), func(ctx context.Context) (err error) {
					found, err = inside.Of(store).ListInState(ctx, q, state)
					return err
				}); err != nil {
					return err
				}
				for _, in := range found {
					if err := screen.listInstance(in); err != nil {
						return err
					}
				}
				if len(found) == 0 {
					a.console.say("no instance matches")
				} else if len(found) == q.Limit {
					a.console.say("these are the oldest %d, and there may be more; see --limit and --since", q.Limit)
				}
				return nil
			}))
		},
	}
	f.addFlags(cmd)
	cmd.Flags().Var((*nameFlag)(&state), "state", "only those in this `state`: waiting, running, finished, or one of the saga's own stages")
	addPeriodFlags(cmd, "begun", &q.Since, &q.Until)
	cmd.Flags().Var((*limitFlag)(&q.Limit), "limit", "only the oldest `N` that match; 0 is 100,000")
	screen.addJSONFlag(cmd)
	return cmd
}

type jsonInstance struct {
	Saga    string               `json:"saga"`
	ID      string               `json:"id"`
	Status  saga.Status          `json:"status"`
	Stage   string               `json:"stage,omitempty"`
	Created time.Time            `json:"created"`
	Updated time.Time            `json:"updated"`
	Timers  map[string]time.Time `json:"timers,omitempty"`
	Version int                  `json:"version,omitempty"`
	State   json.RawMessage      `json:"state,omitempty"`
	History []jsonEntry          `json:"history,omitempty"`
}

type jsonEntry struct {
	Number  int          `json:"number"`
	Time    time.Time    `json:"time"`
	EventID string       `json:"event_id"`
	Step    string       `json:"step"`
	Outcome saga.Outcome `json:"outcome"`
	Stage   string       `json:"stage,omitempty"`
	Detail  string       `json:"detail,omitempty"`
}

func newJSONInstance(in saga.Info) jsonInstance {
	j := jsonInstance{Saga: in.Saga, ID: in.ID, Status: in.Status, Stage: in.Stage, Created: in.Created, Updated: in.Updated, Version: in.Version}
	j.Timers = map[string]time.Time{}
	for name, timer := range in.Timers {
		j.Timers[name] = timer.Due
	}
	return j
}

func instanceFields(in saga.Info) []field {
	age := func(t time.Time) string { return max(time.Since(t), 0).Round(time.Second).String() }
	return []field{{"saga", in.Saga}, {"id", in.ID}, {"status", string(in.Status)}, {"stage", in.Stage}, {"age", age(in.Created)}, {"idle", age(in.Updated)}}
}

func (s *screen) listInstance(in saga.Info) error {
	if s.json {
		return s.object(newJSONInstance(in))
	}
	return s.row(instanceFields(in))
}

// withInstance runs use on the instance that --saga and the one argument name.
func (a *app) withInstance(ctx context.Context, f sagaFlags, id string, mode database.FileMode, use func(*saga.Store, saga.Info) error) error {
	if f.name == "" {
		return errors.New("no saga: give --saga")
	}
	return a.withSagas(f, mode, func(store *saga.Store) error {
		var in saga.Info
		if err := a.ask(ctx, func(ctx context.Context) (err error) { in, err = store.Find(ctx, f.name, id); return err }); err != nil {
			return err
		}
		return use(store, in)
	})
}

func (a *app) sagaShowCommand() *cobra.Command {
	var f sagaFlags
	screen := a.newScreen()
	cmd := &cobra.Command{
		Use:   "show --saga NAME ID",
		Short: "Print an instance's state, timers and history",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return screen.finish(a.withInstance(cmd.Context(), f, args[0], database.ReadOnly, func(store *saga.Store, in saga.Info) error {
				var history []saga.Entry
				if err := a.ask(cmd.Context(), func(ctx context.Context) (err error) { history, err = store.History(ctx, in.Saga, in.ID); return err }); err != nil {
					return err
				}
				return screen.showInstance(in, history)
			}))
		},
	}
	f.addFlags(cmd)
	screen.addFlags(cmd)
	screen.addRawFlag(cmd)
	return cmd
}

func (s *screen) showInstance(in saga.Info, history []saga.Entry) error {
	if !s.raw {
		shown := s.viewer().Instance(ops.Instance{Info: in, History: history})
		in, history = shown.Info, shown.History
	}
	state := &eventbus.Message{Body: in.State}
	if s.explainWithheld(state); s.json {
		j := newJSONInstance(in)
		if j.State = state.Body; len(state.Body) > 0 && !json.Valid(state.Body) {
			j.State, _ = json.Marshal(string(state.Body)) // a string always encodes
		}
		for _, e := range history {
			j.History = append(j.History, jsonEntry(e))
		}
		return s.object(j)
	}
	fields := append(instanceFields(in), field{"version", formatNumber(in.Version)}, field{"state", string(state.Body)})
	for _, name := range slices.Sorted(maps.Keys(in.Timers)) {
		fields = append(fields, field{"timer", name + " at " + formatTime(in.Timers[name].Due)})
	}
	if err := cmp.Or(s.describe(fields), s.line("")); err != nil {
		return err
	}
	s.written = 0 // so that the history has its heading
	for _, e := range history {
		if err := s.row([]field{
			{"time", formatTime(e.Time)}, {"step", e.Step}, {"event", e.EventID}, {"outcome", string(e.Outcome)}, {"stage", e.Stage}, {"detail", e.Detail},
		}); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) sagaEndCommand() *cobra.Command {
	var (
		f       sagaFlags
		consent consent
		reason  string
		screen  = a.newScreen()
	)
	cmd := &cobra.Command{
		Use:   "end --saga NAME ID",
		Short: "Finish an instance and cancel its timers, without running a step",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return screen.finish(a.withInstance(cmd.Context(), f, args[0], database.ReadWrite, func(store *saga.Store, in saga.Info) error {
				switch {
				case in.Status == saga.Finished:
					return fmt.Errorf("the instance has finished already, as %q", in.Stage)
				case consent.dryRun:
					return screen.listInstance(in)
				}
				var shown preview
				shown.add(func() []field { return instanceFields(in) })
				a.console.say("about to end this instance; no step will run, so nothing that it has done will be undone:\n%s", &shown)
				if err := a.confirm(cmd.Context(), consent); err != nil {
					return err
				}
				if err := a.ask(cmd.Context(), func(ctx context.Context) error { return store.End(ctx, in.Saga, in.ID, reason) }); err != nil {
					return err
				}
				a.console.say("ended")
				return nil
			}))
		},
	}
	f.addFlags(cmd)
	cmd.Flags().Var((*nameFlag)(&f.outboxTable), "outbox-table", "the `table` of the outbox that holds the timers, if it is not holdfast_outbox")
	cmd.Flags().StringVar(&reason, "reason", "", "`text` for the instance's history")
	consent.addFlags(cmd)
	return cmd
}
