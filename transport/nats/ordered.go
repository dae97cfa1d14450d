package nats

import (
	"context"
	"errors"
	"fmt"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// An ordered feed begins by rewinding its consumer, and then takes only an unbroken run of deliveries.
// Whatever breaks the run ends the feed, and the next one rewinds again.

var errOutOfStep = event.Unavailable(errors.New("a delivery went missing, so the partition starts again from its oldest open event"))

// isOld reports whether a server is from before 2.14.
func isOld(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && major == 2 && minor < 14
}

// checkRewinds refuses a server from before the consumer reset API.
func checkRewinds(version string) error {
	if isOld(version) {
		return fmt.Errorf("%w: Ordered needs nats-server 2.14 or later, and this is %s; upgrade the server", transport.ErrUnsupported, version)
	}
	return nil
}

// rewind has the server send everything unacknowledged again, in the stream's order and numbered from 1.
// Its own redeliveries would come in the order of their deadlines, with new events between them.
func (f *feed) rewind(ctx context.Context) error {
	s, stream := f.s, f.group.stream(f.s)
	reset, err := ask(ctx, s, "CONSUMER.RESET."+stream+"."+f.group.name, func(ctx context.Context) (*jetstream.ConsumerResetResponse, error) {
		return s.js.ResetConsumer(ctx, stream, f.group.name)
	})
	if err != nil {
		return fmt.Errorf("rewind: %w", err)
	}
	f.group.progress.finishBelow(reset.ResetSeq)
	return nil
}

// hearInOrder needs mu held.
func (f *feed) hearInOrder(raw *natsgo.Msg, meta *natsgo.MsgMetadata) {
	if f.yielding || f.ctx.Err() != nil {
		return
	}
	f.heard++
	repeat := f.held[meta.Sequence.Stream] != nil // its deadline passed, but it keeps its place here
	switch {
	case meta.Sequence.Consumer != f.heard, !repeat && len(f.held) >= f.group.sub.Prefetch:
		f.fail(errOutOfStep)
	case !repeat:
		d := f.newDelivery(raw, meta)
		// They share one claim. Children of it would end one by one, and a later event could pass.
		d.claim, d.end = f.claim, func(error) {}
		d.finished = !f.group.progress.begin(meta)
		f.hold(d)
	}
}

// stopTaking leaves all further deliveries to the next feed.
func (f *feed) stopTaking() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.yielding = true
}

func (f *feed) holds() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.held) > 0
}
