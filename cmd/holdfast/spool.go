package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
)

func (a *app) spoolCommand() *cobra.Command {
	var d delivery
	drain := &cobra.Command{
		Use:   "drain --spool PATH",
		Short: "Send what is left in a spool, and exit",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.drain(cmd.Context(), d) },
	}
	d.addFlags(drain, "the spool's `file`")
	return family("spool", "Work with the file of a disk buffer", a.spoolListCommand(), drain)
}

func (a *app) spoolListCommand() *cobra.Command {
	var (
		screen = a.newScreen()
		path   string
		limit  int
	)
	cmd := &cobra.Command{
		Use:   "list --spool PATH",
		Short: "List the events in a spool, oldest first, and change nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" {
				return errors.New("no spool: give --spool")
			}
			return screen.finish(a.work(cmd.Context(), "opening the spool", func(ctx context.Context, p *progress) error {
				return a.listSpool(ctx, p, screen, path, limit)
			}))
		},
	}
	cmd.Flags().Var((*nameFlag)(&path), "spool", "the spool's `file`")
	cmd.Flags().Var((*limitFlag)(&limit), "limit", "list only the oldest `N`; 0 is all")
	screen.addFlags(cmd)
	screen.addRawFlag(cmd)
	screen.addPayloadFlags(cmd)
	return cmd
}

func (a *app) listSpool(ctx context.Context, p *progress, s *screen, path string, limit int) error {
	listed := 0
	for r, err := range disk.List(path) {
		if errors.Is(err, disk.ErrInUse) {
			return fmt.Errorf("%w; a running service locks its spool, so stop it first, or see its health for what it holds", err)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if err := p.print(func() error { return s.spooled(ctx, r) }); err != nil {
			return err
		}
		if listed++; listed == limit {
			break
		}
		p.report("read %d events", listed)
	}
	if listed == 0 {
		a.console.say("%s is empty", path)
	}
	return nil
}

func (s *screen) spooled(ctx context.Context, r buffer.Record) error {
	m, _, p := s.view(ctx, r.Message, "")
	if s.json {
		return s.object(struct {
			HeldAt time.Time `json:"held_at"`
			jsonEvent
		}{r.Added.UTC(), newJSONEvent(m, p)})
	}
	body := string(m.Body)
	if !s.raw {
		body = shorten(body)
	}
	return s.row([]field{{"held at", formatTime(r.Added)}, {"id", m.ID}, {"topic", m.Topic}, {"key", m.Key}, {"body", body}})
}

func (a *app) drain(signalled context.Context, d delivery) error {
	if d.spool == "" {
		return errors.New("no spool: give --spool")
	}
	if _, err := os.Stat(d.spool); err != nil { // a mistyped path must not pass for an empty spool
		return fmt.Errorf("no spool: %w", err)
	}
	p, _, err := a.newPublisher(d, nil)
	if err != nil {
		return err
	}
	defer disconnect(p.bus)
	if err := connect(signalled, p.bus, d.timeout); err != nil {
		return fmt.Errorf("%w; %s kept in %s", err, events(p.bus.Stats().Held), d.spool)
	}
	if err := p.run(signalled, linesOf(strings.NewReader(""))); err != nil {
		return err
	}
	a.console.say("%s sent; %s is empty", events(p.bus.Stats().Confirmed), d.spool)
	return nil
}
