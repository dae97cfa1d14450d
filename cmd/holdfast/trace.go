package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/middleware/eventlog"
)

// maxIndent is the depth past which a tree is indented no further, so that a long chain stays readable.
const maxIndent = 30

func (a *app) traceCommand() *cobra.Command {
	var (
		screen = a.newScreen()
		log    tableFlags
		limit  = 5000
	)
	cmd := &cobra.Command{
		Use:   "trace ID",
		Short: "Draw the tree of what an event caused",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var trace eventlog.Trace
			err := screen.finish(screen.withLog(cmd.Context(), log, func(ctx context.Context, p *progress, reader *eventlog.Reader) (err error) {
				if trace, err = reader.Trace(ctx, args[0], cmp.Or(limit, maxTraceRecords)); err != nil {
					return err
				}
				return p.print(func() error { return screen.tree(ctx, branch{Node: trace.Root}) })
			}))
			if trace.Truncated {
				a.console.say("the tree stops at %s, and there may be more; see --limit", counted(cmp.Or(limit, maxTraceRecords), "record"))
			}
			return err
		},
	}
	cmd.Flags().Var((*limitFlag)(&limit), "limit", "read at most `N` records; 0 is the most there can be, 100000")
	log.addLogFlags(cmd)
	screen.addRecordFlags(cmd)
	return cmd
}

const maxTraceRecords = 100_000

// branch is an event at its place in the drawing.
type branch struct {
	*eventlog.Node
	parent       string
	depth        int
	lead, indent string // of its first line, and of those below
}

func (s *screen) tree(ctx context.Context, b branch) error {
	show := s.drawBranch
	if s.json {
		show = s.encodeBranch
	}
	if err := cmp.Or(show(ctx, b), ctx.Err()); err != nil {
		return err
	}
	for i, caused := range b.Caused {
		lead, indent := "├─ ", "│  "
		if i == len(b.Caused)-1 {
			lead, indent = "└─ ", "   "
		}
		if b.depth >= maxIndent {
			indent = ""
		}
		if err := s.tree(ctx, branch{caused, b.ID, b.depth + 1, b.indent + lead, b.indent + indent}); err != nil {
			return err
		}
	}
	return nil
}

func (s *screen) encodeBranch(ctx context.Context, b branch) error {
	records := []jsonRecord{}
	for _, r := range b.Records {
		records = append(records, s.jsonRecord(ctx, r))
	}
	return s.object(struct {
		ID       string       `json:"id"`
		Parent   string       `json:"parent,omitempty"`
		Depth    int          `json:"depth"`
		Indirect bool         `json:"indirect,omitempty"`
		Repeat   bool         `json:"repeat,omitempty"`
		Records  []jsonRecord `json:"records"`
	}{b.ID, b.parent, b.depth, b.Indirect, b.Repeat, records})
}

func (s *screen) drawBranch(ctx context.Context, b branch) error {
	rail := "   "
	if len(b.Caused) > 0 {
		rail = "│  "
	}
	err := s.line(b.lead + b.title())
	for _, r := range b.Records {
		err = cmp.Or(err, s.line(b.indent+rail+step(s.briefRecord(ctx, r))))
	}
	return err
}

func (b branch) title() string {
	title := cmp.Or(b.ID, "an event with no ID")
	var notes []string
	switch {
	case len(b.Records) > 0:
		title = b.Records[0].Topic + " " + title
		if cause := b.Records[0].CausationID; b.depth == 0 && cause != "" {
			notes = append(notes, "caused by "+cause)
		}
	case !b.Repeat:
		notes = append(notes, "not in the log")
	}
	if b.Indirect {
		notes = append(notes, "in this flow, beyond a gap in the log")
	}
	if b.Repeat {
		notes = append(notes, "also elsewhere in the tree")
	}
	if b.depth > maxIndent {
		notes = append(notes, fmt.Sprintf("depth %d", b.depth))
	}
	if len(notes) > 0 {
		title += " (" + strings.Join(notes, "; ") + ")"
	}
	return title
}

// step describes a redacted record in one line.
func step(r eventlog.Record) string {
	text := formatTime(r.Time) + " " + string(r.Outcome)
	if r.Service != "" {
		text += " by " + r.Service
	}
	if r.Group != "" {
		text += ", group " + r.Group
	}
	if r.Attempt > 0 {
		text += fmt.Sprintf(", attempt %d", r.Attempt)
	}
	if r.Error != "" {
		text += ": " + shorten(r.Error)
	}
	return text
}
