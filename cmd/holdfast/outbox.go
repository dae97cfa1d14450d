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

	"github.com/holdfast/holdfast/cmd/holdfast/internal/database"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/ops"
)

func (a *app) outboxCommand() *cobra.Command {
	cmd := family("outbox", "Show what waits in an outbox, and retry or discard a row that has failed",
		a.outboxStatusCommand(), a.outboxListCommand(),
		a.outboxRepairCommand(rowRepair{"retry", "Have the relay try failed rows again now", "will be tried again", false}),
		a.outboxRepairCommand(rowRepair{"discard", "Give up failed rows, to unblock their keys", "discarded", true}))
	a.addTimeoutFlag(cmd)
	return cmd
}

// withOutbox runs use on an outbox that exists.
func (a *app) withOutbox(ctx context.Context, f tableFlags, mode database.FileMode, use func(*outbox.Outbox) error) error {
	db, dialect, err := a.openTables(f, "outbox", mode)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	box, err := outbox.New(db, outbox.Config{Dialect: dialect, Table: f.table})
	if err != nil {
		return err
	}
	if err := a.ask(ctx, func(ctx context.Context) error { return explainTables("outbox", box.Check(ctx)) }); err != nil {
		return err
	}
	return use(box)
}

func (a *app) outboxStatusCommand() *cobra.Command {
	var f tableFlags
	screen := a.newScreen()
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Print an outbox's backlog, its oldest row, its failed and delayed rows, and whether a relay runs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return screen.finish(a.withOutbox(cmd.Context(), f, database.ReadOnly, func(box *outbox.Outbox) error {
				var status eventbus.OutboxHealth
				if err := a.ask(cmd.Context(), func(ctx context.Context) (err error) { status, err = box.Status(ctx); return err }); err != nil {
					return err
				}
				return screen.outboxStatus(status)
			}))
		},
	}
	f.addFlags(cmd, "outbox's", "holdfast_outbox")
	screen.addJSONFlag(cmd)
	return cmd
}

func (s *screen) outboxStatus(o eventbus.OutboxHealth) error {
	if s.json {
		return s.object(struct {
			Table        string   `json:"table"`
			Backlog      int      `json:"backlog"`
			Oldest       float64  `json:"oldest_seconds"`
			Retrying     int      `json:"retrying"`
			Parked       int      `json:"parked"`
			Delayed      int      `json:"delayed"`
			RelayMissing bool     `json:"relay_missing"`
			Reasons      []string `json:"reasons,omitempty"`
		}{o.Table, o.Backlog, o.Oldest.Seconds(), o.Retrying, o.Parked, o.Delayed, o.RelayMissing, o.Reasons})
	}
	oldest, relay := "", "running"
	if o.Backlog > 0 {
		oldest = o.Oldest.Round(time.Second).String()
	}
	if o.RelayMissing {
		relay = "missing"
	}
	fields := []field{
		{"table", o.Table}, {"backlog", strconv.Itoa(o.Backlog)}, {"oldest", oldest}, {"retrying", strconv.Itoa(o.Retrying)},
		{"parked", strconv.Itoa(o.Parked)}, {"delayed", strconv.Itoa(o.Delayed)}, {"relay", relay},
	}
	for _, reason := range o.Reasons {
		fields = append(fields, field{"problem", strings.TrimPrefix(reason, "outbox "+o.Table+": ")})
	}
	return s.describe(fields)
}

func (a *app) failures(ctx context.Context, box *outbox.Outbox) (failures []outbox.Failure, err error) {
	err = a.ask(ctx, func(ctx context.Context) (err error) { failures, err = ops.Viewer{}.Failures(ctx, box); return err })
	if len(failures) == ops.FailuresListed {
		a.console.say("these are the oldest %d failed rows, and there may be more", ops.FailuresListed)
	}
	return failures, err
}

func (a *app) outboxListCommand() *cobra.Command {
	var f tableFlags
	screen := a.newScreen()
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the rows that have failed and hold back their keys, oldest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return screen.finish(a.withOutbox(cmd.Context(), f, database.ReadOnly, func(box *outbox.Outbox) error {
				failures, err := a.failures(cmd.Context(), box)
				if err == nil && len(failures) == 0 {
					a.console.say("no row has failed")
				}
				return errors.Join(err, screen.failedRows(failures))
			}))
		},
	}
	f.addFlags(cmd, "outbox's", "holdfast_outbox")
	screen.addJSONFlag(cmd)
	return cmd
}

func (s *screen) failedRows(failures []outbox.Failure) (err error) {
	for _, f := range failures {
		if s.json {
			err = s.object(struct {
				Row      int64        `json:"row"`
				State    outbox.State `json:"state"`
				Attempts int          `json:"attempts"`
				ID       string       `json:"id"`
				Topic    string       `json:"topic"`
				Key      string       `json:"key,omitempty"`
				Cause    string       `json:"cause"`
			}{f.Seq, f.State, f.Attempts, f.ID, f.Topic, f.Key, f.Cause})
		} else {
			err = s.row(failedRow(f))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func failedRow(f outbox.Failure) []field {
	return []field{
		{"row", formatNumber(f.Seq)}, {"state", string(f.State)}, {"attempts", formatNumber(f.Attempts)},
		{"id", f.ID}, {"topic", f.Topic}, {"key", f.Key}, {"cause", shorten(f.Cause)},
	}
}

// rowRepair is what a command does to a failed row.
type rowRepair struct {
	name, short, done string
	discards          bool
}

func (a *app) outboxRepairCommand(r rowRepair) *cobra.Command {
	var (
		f       tableFlags
		consent consent
		all     bool
		screen  = a.newScreen()
	)
	cmd := &cobra.Command{
		Use:   r.name + " ROW...",
		Short: r.short,
		RunE: func(cmd *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return usageError(cmd, errors.New(r.name+` takes either the numbers of rows, as "outbox list" shows them, or --all`))
			}
			return screen.finish(a.withOutbox(cmd.Context(), f, database.ReadWrite, func(box *outbox.Outbox) error {
				failures, err := a.failures(cmd.Context(), box)
				if err == nil && !all {
					failures, err = pickRows(failures, args)
				}
				switch {
				case err != nil:
					return err
				case consent.dryRun:
					return screen.failedRows(failures)
				}
				return a.repairRows(cmd.Context(), box, r, failures, consent)
			}))
		},
	}
	f.addFlags(cmd, "outbox's", "holdfast_outbox")
	cmd.Flags().BoolVar(&all, "all", false, `every row that "outbox list" shows`)
	consent.addFlags(cmd)
	return cmd
}

func pickRows(failures []outbox.Failure, args []string) (picked []outbox.Failure, err error) {
	for _, arg := range args {
		seq, err := strconv.ParseInt(strings.TrimSpace(arg), 10, 64)
		if err != nil {
			return nil, fmt.Errorf(`%q is not the number of a row; "outbox list" shows those in its first column`, arg)
		}
		i := slices.IndexFunc(failures, func(f outbox.Failure) bool { return f.Seq == seq })
		if i < 0 {
			return nil, fmt.Errorf(`row %d is not among the failed rows that "outbox list" shows, so nothing was changed`, seq)
		}
		if !slices.Contains(picked, failures[i]) {
			picked = append(picked, failures[i])
		}
	}
	return picked, nil
}

func (a *app) repairRows(ctx context.Context, box *outbox.Outbox, r rowRepair, failures []outbox.Failure, c consent) error {
	if r.discards && len(failures) > 0 {
		var rows preview
		for _, f := range failures {
			rows.add(func() []field { return failedRow(f) })
		}
		a.console.say("about to %s %s, whose events will then never be sent:\n%s", r.name, counted(len(failures), "row"), &rows)
		if err := a.confirm(ctx, c); err != nil {
			return err
		}
	}
	done := 0
	defer func() { a.console.say("%s %s", counted(done, "row"), r.done) }()
	for _, f := range failures {
		var changed bool
		switch err := a.ask(ctx, func(ctx context.Context) (err error) {
			changed, err = ops.RepairRow(ctx, box, f.Seq, r.discards)
			return err
		}); {
		case err != nil:
			return err
		case changed:
			done++
		default:
			a.console.say("row %d was sent or discarded meanwhile", f.Seq)
		}
	}
	return nil
}
