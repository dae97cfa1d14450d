package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

func (a *app) publishCommand() *cobra.Command {
	var (
		template eventbus.Message
		headers  []string
		delivery delivery
		pack     packFlags

		file, version string
		asJSON        bool
	)
	cmd := &cobra.Command{
		Use:   "publish TOPIC",
		Short: "Publish each line of standard input as an event",
		Long: `Publish each line of standard input as an event, in order. Blank lines are
skipped, and a line may be up to 16 MiB. With --json, each JSON value is one
event, however many lines it has. With --file alone, a whole file is one event.
With keys it encrypts bodies, and with a store it puts large bodies there.

It waits through an outage. The exit status is 0 only if the broker confirmed
every event; the lines that failed are named on standard error. With --spool
it does not wait, and an event that is safe in the spool counts as a success.`,
		Example: `  echo '{"id":42}' | holdfast publish --key 42 user.created` + "\n  holdfast publish order.imported < orders.jsonl" +
			"\n  jq '.[]' orders.json | holdfast publish --json order.imported",
		Args: oneArgument("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			template.Topic = args[0]
			if asJSON && !cmd.Flags().Changed("content-type") {
				template.ContentType = "application/json"
			}
			if template.Headers, err = parseHeaders(headers); err != nil {
				return err
			}
			if err := errors.Join(refuseURL("--content-type", template.ContentType), setSchemaVersion(template.Headers, version), template.Validate()); err != nil {
				return err
			}
			input, done, err := a.openSource(file, asJSON)
			if err != nil {
				return err
			}
			defer done()
			packer, err := a.newPacker(cmd, pack, template.Headers, delivery.timeout)
			if err != nil {
				return err
			}
			return a.publish(cmd.Context(), template, delivery, packer, input)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&template.Key, "key", "", "the `key` of every event")
	flags.StringArrayVar(&headers, "header", nil, "a header of every event, as `name=value`; repeat it for more")
	flags.StringVar(&template.ContentType, "content-type", "", "the media `type` of every event, such as application/json")
	flags.Var((*nameFlag)(&version), "schema-version", "the `version` of every event's schema, if it is not 1")
	flags.Var((*nameFlag)(&file), "file", "publish all of this `file` as one event, of up to 256 MiB; - is standard input")
	flags.BoolVar(&asJSON, "json", false, "publish each JSON value of standard input, or of --file, as one event of type application/json")
	pack.addFlags(cmd)
	delivery.addFlags(cmd, "keep events in this `file` while the broker is unavailable, and first send those already in it")
	return cmd
}

// parseHeaders quotes no value in its errors, since a header often holds a token.
func parseHeaders(pairs []string) (map[string]string, error) {
	headers := map[string]string{}
	for i, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if err := refuseURL("a --header's name", name); err != nil {
			return nil, err
		}
		if !ok {
			return nil, fmt.Errorf(`--header number %d has no "="; write it as name=value`, i+1)
		}
		if _, twice := headers[name]; twice {
			return nil, fmt.Errorf("--header %q is given twice", name)
		}
		headers[name] = value
	}
	return headers, nil
}

// delivery is the flags that publish and spool drain share.
type delivery struct {
	spool   string
	timeout time.Duration
}

func (d *delivery) addFlags(cmd *cobra.Command, spoolUsage string) {
	cmd.Flags().StringVar(&d.spool, "spool", "", spoolUsage)
	cmd.Flags().DurationVar(&d.timeout, "timeout", 5*time.Minute, "give up when the broker has confirmed nothing for this long; 0 is never")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case d.timeout < 0:
			return fmt.Errorf("--timeout is %v; it cannot be negative", d.timeout)
		case d.spool == "" && cmd.Flags().Changed("spool"):
			return errors.New("--spool is empty")
		}
		return refuseURL("--spool", d.spool)
	}
}

// newPublisher returns a publisher whose bus the caller closes. packer may be nil.
func (a *app) newPublisher(d delivery, packer eventbus.Packer) (*publisher, transport.Transport, error) {
	p := &publisher{console: a.console, failures: newFailures(a.console), delivery: d}
	cfg := buffer.Config{
		Async:    true, // the buffer batches whatever has been read while the last batch was out
		WhenFull: buffer.Block, MaxAge: buffer.Forever, FromStart: true,
		OnDrop: p.dropped,
	}
	if d.spool != "" {
		store, err := disk.Open(d.spool)
		if err != nil {
			return nil, nil, err
		}
		cfg.Store = store
	}
	// Failures and watch say what the log would, in terms of lines.
	bus, t, err := a.newBus(eventbus.Config{Logger: slog.New(slog.DiscardHandler), Buffer: cfg, Payload: packer})
	if err != nil && cfg.Store != nil {
		err = errors.Join(err, cfg.Store.Close())
	}
	p.bus = bus
	return p, t, err
}

func (a *app) publish(signalled context.Context, template eventbus.Message, d delivery, packer eventbus.Packer, input source) error {
	p, t, err := a.newPublisher(d, packer)
	if err != nil {
		return err
	}
	defer disconnect(p.bus)
	if err := t.Capabilities().Admit(&template); err != nil {
		return err
	}
	if p.template, p.mayKeep = template, d.spool != ""; !p.mayKeep {
		if err := connect(signalled, p.bus, d.timeout); err != nil {
			return err
		}
	}
	return p.run(signalled, input)
}

func connect(ctx context.Context, bus *eventbus.Bus, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within the --timeout of %v", timeout))
		defer cancel()
	}
	err := bus.Connect(ctx)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("cannot connect: %w", err)
}
