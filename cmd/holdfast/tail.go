package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/ops"
)

func (a *app) tailCommand() *cobra.Command {
	var (
		screen = a.newScreen()
		count  uint64
	)
	cmd := &cobra.Command{
		Use:   "tail PATTERN",
		Short: "Print events as they are published",
		Long: `Print the topic and body of each event that matches PATTERN, one event a line.
In a pattern, * is one word and # is any number of words. Secrets are hidden.

It takes nothing from any group and leaves nothing on the broker, so it misses
what is published while it is not connected.`,
		Example: "  holdfast tail 'user.*'\n  holdfast tail --json --count 10 '#'",
		Args:    oneArgument("PATTERN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.tail(cmd.Context(), args[0], screen, count)
		},
	}
	screen.addFlags(cmd)
	screen.addRawFlag(cmd)
	screen.addPayloadFlags(cmd)
	screen.unpacking.limit.flag = "--store-timeout"
	cmd.Flags().DurationVar(&screen.unpacking.limit.value, "store-timeout", 30*time.Second, "continue without a stored body that takes this long to fetch; 0 is never")
	cmd.Flags().Uint64Var(&count, "count", 0, "exit after `N` events; 0 is no limit")
	return cmd
}

func (s *screen) tailLine(ctx context.Context, m *eventbus.Message) (string, error) {
	m, _, p := s.view(ctx, m, "")
	if s.json {
		return formatJSON(newJSONEvent(m, p))
	}
	return ops.Escape(m.Topic) + "\t" + ops.Escape(string(m.Body)), nil
}

// errEnough ends a tail whose reader wants no more.
var errEnough = errors.New("enough events")

func (a *app) tail(signalled context.Context, pattern string, screen *screen, count uint64) error {
	bus, _, err := a.newBus(eventbus.Config{Logger: a.console.logger(), Redact: screen.policy})
	if err != nil {
		return err
	}
	defer disconnect(bus)
	ctx, end := context.WithCancelCause(signalled)
	defer end(nil)

	var printed uint64 // there is one worker
	show := func(_ context.Context, m *eventbus.Message) error {
		if ctx.Err() != nil {
			return nil
		}
		line, err := screen.tailLine(ctx, m)
		if err != nil {
			a.console.say("skipped an event of topic %q: %v", m.Topic, err)
			return nil
		}
		_, err = io.WriteString(a.stdout, line+"\n")
		switch printed++; {
		case err != nil:
			end(fmt.Errorf("writing an event: %w", err))
		case printed == count:
			end(errEnough)
		}
		return nil
	}
	if _, err = bus.Subscribe(signalled, eventbus.Subscription{Topics: []string{pattern}, Ephemeral: true}, show); err == nil {
		a.console.say("listening for %s", pattern)
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	if signalled.Err() != nil || errors.Is(err, errEnough) || ctx.Err() != nil && errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
