package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/middleware/eventlog"
)

func (a *app) eventsCommand() *cobra.Command {
	cmd := family("events", "Read the event log, and send events again from it",
		a.eventsListCommand(), a.eventsShowCommand(), a.traceCommand(), a.resendCommand())
	a.addTimeoutFlag(cmd)
	return cmd
}

func (a *app) eventsListCommand() *cobra.Command {
	var (
		screen   = a.newScreen()
		log      tableFlags
		q        = eventlog.Query{Limit: 100}
		outcomes []string
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the latest publishes, drops and handling attempts",
		Example: "  holdfast events list --key 42\n  holdfast events list --outcome dropped,dead-lettered --since 2h",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkPeriod(q.Since, q.Until); err != nil {
				return err
			}
			if cmd.Flags().Changed("outcome") && len(outcomes) == 0 {
				return errors.New("--outcome is empty")
			}
			for _, o := range outcomes {
				q.Outcomes = append(q.Outcomes, eventlog.Outcome(o))
			}
			return screen.finish(screen.withLog(cmd.Context(), log, func(ctx context.Context, p *progress, reader *eventlog.Reader) error {
				return a.listRecords(ctx, p, reader, q, screen)
			}))
		},
	}
	flags := cmd.Flags()
	flags.Var((*nameFlag)(&q.ID), "id", "only those of the event with this `ID`")
	flags.Var((*nameFlag)(&q.Topic), "topic", "only those of this topic or `pattern`")
	flags.Var((*nameFlag)(&q.Key), "key", "only those of events with this `key`")
	flags.Var((*nameFlag)(&q.Service), "service", "only those that the service of this `name` recorded")
	flags.Var((*nameFlag)(&q.Group), "group", "only the attempts of the group of this `name`")
	flags.Var((*nameFlag)(&q.CorrelationID), "correlation", "only those of the flow that began with this `ID`")
	flags.StringSliceVar(&outcomes, "outcome", nil, "only those with one of these `outcomes`, such as published, dropped, handled, retried or dead-lettered")
	addPeriodFlags(cmd, "begun", &q.Since, &q.Until)
	flags.Var((*limitFlag)(&q.Limit), "limit", "only the latest `N` that match; 0 is all")
	log.addLogFlags(cmd)
	screen.addRecordFlags(cmd)
	return cmd
}

// listRecords prints the latest q.Limit records, oldest first. It finds where they start rather than keep them.
func (a *app) listRecords(ctx context.Context, p *progress, reader *eventlog.Reader, q eventlog.Query, s *screen) error {
	if q.Limit > 0 {
		back, passed := q, 0
		back.NewestFirst, back.Limit = true, 0
		for r, err := range reader.Records(ctx, back) {
			if err != nil {
				return err
			}
			if passed++; passed > q.Limit {
				q.After = r.Position()
				a.console.say("listing only the latest %s; --limit 0 lists all", counted(q.Limit, "record"))
				break
			}
			p.report("found %d records", passed)
		}
	}
	listed, err := printRecords(ctx, p, reader, q, s.listRecord)
	if err == nil && listed == 0 {
		a.console.say("no record matches")
	}
	return err
}

func printRecords(ctx context.Context, p *progress, reader *eventlog.Reader, q eventlog.Query, show func(context.Context, eventlog.Record) error) (n int, err error) {
	for r, err := range reader.Records(ctx, q) {
		if err == nil {
			err = p.print(func() error { return show(ctx, r) })
		}
		if err != nil {
			return n, err
		}
		n++
		p.report("read %d records", n)
	}
	return n, nil
}

func addRecordFlag(cmd *cobra.Command, numbers *[]int64) {
	cmd.Flags().Int64SliceVar(numbers, "record", nil, "a record's `number`, for an event that has no ID or shares it")
}

// parseRefs returns the events that IDs and --record name.
func parseRefs(cmd *cobra.Command, args []string, records []int64) (refs []eventlog.Ref, err error) {
	ids, err := parseIDs(args)
	switch {
	case err != nil:
		return nil, err
	case len(ids) == 0 && len(records) == 0:
		return nil, usageError(cmd, fmt.Errorf("%s takes the IDs of events, or --record", cmd.Name()))
	case len(ids) > 0 && len(records) > 0:
		return nil, errors.New("--record names an event by itself, so it cannot go with IDs")
	}
	for _, id := range ids {
		refs = append(refs, eventlog.Ref{ID: id})
	}
	for _, n := range slices.Compact(slices.Sorted(slices.Values(records))) {
		if n < 1 {
			return nil, fmt.Errorf("--record is %d; records are numbered from 1", n)
		}
		refs = append(refs, eventlog.Ref{Seq: n})
	}
	return refs, nil
}

func (a *app) eventsShowCommand() *cobra.Command {
	var (
		screen  = a.newScreen()
		log     tableFlags
		records []int64
	)
	cmd := &cobra.Command{
		Use:   "show ID...",
		Short: "Print each record of an event in full",
		RunE: func(cmd *cobra.Command, args []string) error {
			refs, err := parseRefs(cmd, args, records)
			if err != nil {
				return err
			}
			return screen.finish(screen.withLog(cmd.Context(), log, func(ctx context.Context, p *progress, reader *eventlog.Reader) error {
				var missing []error
				for _, ref := range refs {
					switch n, err := printRecords(ctx, p, reader, eventlog.Query{ID: ref.ID, Seq: ref.Seq}, screen.showRecord); {
					case err != nil:
						return err
					case n == 0 && ref.ID != "":
						missing = append(missing, fmt.Errorf("the log has no event with the ID %q", ref.ID))
					case n == 0:
						missing = append(missing, fmt.Errorf("the log has no record %d", ref.Seq))
					}
				}
				return errors.Join(missing...)
			}))
		},
	}
	addRecordFlag(cmd, &records)
	log.addLogFlags(cmd)
	screen.addRecordFlags(cmd)
	return cmd
}
