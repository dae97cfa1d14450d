package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

// maxResendBytes bounds the originals of one run, which stay in memory from the question to the broker.
const maxResendBytes = 256 << 20

// resending is one run of events resend.
type resending struct {
	app     *app
	screen  *screen
	consent consent
	log     tableFlags
	keyFile string

	// A bus would fill in what an event lacks, and hold it through an outage.
	transport transport.Transport
	originals []*transport.Message
	unrouted  atomic.Int64
}

func (a *app) resendCommand() *cobra.Command {
	var records []int64
	r := &resending{app: a, screen: a.newScreen()}
	cmd := &cobra.Command{
		Use:   "resend ID...",
		Short: "Publish events again from their encrypted originals",
		Long: `Publish events again, byte for byte, from the originals that the event log keeps.
They go to every group that subscribes; to repair one group, use "dead replay".

It checks every event, says what it will do and asks first.`,
		Example: "  holdfast events resend --key-file log.keys --dry-run order-42",
		RunE: func(cmd *cobra.Command, args []string) error {
			refs, err := parseRefs(cmd, args, records)
			if err != nil {
				return err
			}
			return r.screen.finish(r.run(cmd.Context(), refs))
		},
	}
	addRecordFlag(cmd, &records)
	addLogKeyFlag(cmd, &r.keyFile)
	r.log.addLogFlags(cmd)
	r.consent.addFlags(cmd)
	r.screen.addFlags(cmd)
	r.screen.addPayloadFlags(cmd)
	return cmd
}

func (r *resending) run(ctx context.Context, refs []eventlog.Ref) error {
	a := r.app
	keys, err := a.readKeys(r.keyFile)
	if err != nil {
		return err
	}
	if r.transport, err = a.openTransport(); err != nil {
		return err
	}
	defer disconnect(r.transport)
	r.transport.Observe(transport.Observer{Unrouted: func(string) { r.unrouted.Add(1) }})

	err = a.withLog(ctx, r.log, keys, func(ctx context.Context, p *progress, reader *eventlog.Reader) error {
		return r.decrypt(ctx, p, reader, refs)
	})
	if errors.Is(err, eventlog.ErrAmbiguous) {
		err = fmt.Errorf("%w, with --record", err)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was sent", err)
	}

	total := len(r.originals)
	plan := fmt.Sprintf("send %s again, to every group that subscribes", counted(total, "event"))
	if r.consent.dryRun {
		return r.rehearse(ctx, plan)
	}
	var picked preview
	for _, m := range r.originals {
		picked.add(func() []field { return originalRow(m) })
	}
	a.console.say("this will %s:\n%s", plan, &picked)
	if err := a.confirm(ctx, r.consent); err != nil {
		return err
	}
	done, err := r.send(ctx)
	if err == nil {
		a.console.say("resent %s", counted(done, "event"))
	}
	return r.screen.result("resend", total, done, err)
}

// decrypt reads every original, and refuses one that could not be sent.
func (r *resending) decrypt(ctx context.Context, p *progress, reader *eventlog.Reader, refs []eventlog.Ref) error {
	size := 0
	for i, ref := range refs {
		m, err := reader.Original(ctx, ref)
		if err != nil {
			return err
		}
		if err := r.admit(m); err != nil {
			return r.failure(m, err)
		}
		if err := p.print(func() error { return r.checkOpens(ctx, m) }); err != nil { // a download has a time limit of its own
			return r.failure(m, err)
		}
		if size += m.Size(); size > maxResendBytes {
			return fmt.Errorf("the first %d events are over %d MiB, which is the limit of one run", i+1, maxResendBytes>>20)
		}
		r.originals = append(r.originals, m)
		p.report("read %d of %d originals", i+1, len(refs))
	}
	return nil
}

func (r *resending) admit(m *transport.Message) error {
	switch {
	case m.ReplyTo != "":
		return errors.New("it is a request, and nobody waits for its reply any more")
	case m.Expired():
		return fmt.Errorf("it expired at %s", formatTime(m.ExpiresAt))
	}
	return r.transport.Capabilities().Admit(m)
}

// checkOpens refuses a packed event that no handler could unpack, as when its key was retired or its stored body pruned.
// What is sent is still the packed one.
func (r *resending) checkOpens(ctx context.Context, m *transport.Message) error {
	if _, err := r.screen.unpacking.packer.Unpack(ctx, m); err != nil {
		return fmt.Errorf("it is packed, and is sent only if it can still be unpacked: %s", unpackProblem(err))
	}
	return nil
}

// failure does not wrap err, whose text may quote the event.
func (r *resending) failure(m *transport.Message, err error) error {
	_, text := r.screen.redact(m, err.Error())
	return fmt.Errorf("event %q: %s", m.ID, ops.Escape(text))
}

func originalRow(m *transport.Message) []field {
	return []field{{"time", formatTime(m.Time)}, {"id", m.ID}, {"topic", m.Topic}, {"key", m.Key}, {"source", m.Source}}
}

func (r *resending) rehearse(ctx context.Context, plan string) (err error) {
	s := r.screen
	for _, m := range r.originals {
		if s.json {
			m, _, p := s.view(ctx, m, "")
			err = s.object(newJSONEvent(m, p))
		} else {
			err = s.row(originalRow(m))
		}
		if err != nil {
			return err
		}
	}
	err = s.flush()
	r.app.console.say("dry run: this would %s", plan)
	return err
}

// send publishes one event at a time, so that all before a failure are confirmed and none after it was sent.
func (r *resending) send(signalled context.Context) (done int, err error) {
	total, unsure := len(r.originals), false
	err = r.app.work(signalled, "connecting to the broker", func(stopped context.Context, p *progress) error {
		if err := r.transport.Connect(stopped); err != nil {
			return fmt.Errorf("cannot connect: %w", err)
		}
		ctx, cancel := ops.WithGrace(stopped, grace)
		defer cancel()
		for _, m := range r.originals {
			p.report("resent %d of %d", done, total)
			if err := cmp.Or(stopped.Err(), r.admit(m)); err != nil { // it may have expired while the user thought
				return r.failure(m, err)
			}
			if err := transport.Outcomes(r.transport.Publish(ctx, m), 1)[0]; err != nil {
				unsure = transport.MayHaveArrived(err)
				return r.failure(m, err)
			}
			if r.unrouted.Load() > 0 {
				return r.failure(m, fmt.Errorf("no group is subscribed to %s, so the broker discarded it; check --namespace", m.Topic))
			}
			done++
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("%w; resent %d of %s, and stopped at %q", err, done, counted(total, "event"), r.originals[done].ID)
	}
	if unsure {
		err = fmt.Errorf("%w, which may have arrived", err)
	}
	return done, err
}
