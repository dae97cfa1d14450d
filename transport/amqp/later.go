package amqp

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// putOff sends out by way of the ladder, to reach its exchange no sooner than at.
func (s *session) putOff(ctx context.Context, out *outgoing, at time.Time) error {
	units := func() uint64 { return uint64(max((time.Until(at)+laterUnit-1)/laterUnit, 1)) }
	most := units()
	if err := s.pave(ctx, out, bits.Len64(most)-1); err != nil {
		return err
	}
	delay := min(units(), most) // declaring took time
	for level := range bits.Len64(delay) {
		if delay>>level&1 == 1 {
			out.Headers[laterHeader+strconv.Itoa(level)] = "1"
		}
	}
	out.Headers[topicHeader] = out.Type
	out.exchange, out.mustRoute = s.ladder().level(bits.Len64(delay)-1), true
	return nil
}

func (s *session) ladder() ladder { return ladder(s.t.cfg.Namespace) }

// pave declares out's way from level top to its exchange, and sets the headers that lead it from the foot.
func (s *session) pave(ctx context.Context, out *outgoing, top int) error {
	l, found := s.ladder(), s.survey
	if !found.oldWayOnly.Load() {
		err := s.ensure(ctx, l.level(top), func(b *builder) { l.declareLevels(b, top); l.declareOut(b) })
		switch {
		case err == nil:
			return s.paveOut(ctx, out)
		case !errors.Is(err, transport.ErrPermanent):
			return err
		}
	}
	// The account's rights, or a limit on queues, may allow only what the first release declared.
	target := out.exchange
	err := s.ensure(ctx, l.level(top)+" straight to "+target, func(b *builder) { l.declareLevels(b, top); l.declareOldWay(b, target) })
	if err == nil {
		found.oldWayOnly.Store(true)
		out.Headers[oldTargetHeader] = target
	}
	return err
}

func (s *session) paveOut(ctx context.Context, out *outgoing) error {
	l, target, key := s.ladder(), out.exchange, out.key
	if err := s.ensure(ctx, l.out()+" to "+target, func(b *builder) { l.declareTarget(b, target) }); err != nil {
		return err
	}
	s.unbind(ctx, l.foot(), l.oldWay(target))
	out.Headers[targetHeader], out.Headers[exitHeader] = target, noExit
	if needed, err := s.needsExit(ctx, key); err != nil || !needed {
		return err
	}
	out.Headers[exitHeader] = exitFor(key)
	return s.ensure(ctx, l.foot()+" by "+key, func(b *builder) { l.declareExit(b, key) })
}

// delayed reports whether out, as it was addressed, goes by the ladder.
func (out *outgoing) delayed() bool {
	return out.Headers[targetHeader] != nil || out.Headers[oldTargetHeader] != nil
}

// levelIsMissing is the outcome of a delayed event that found no queue to wait in. The next declares it again.
func (s *session) levelIsMissing(level string) error {
	missing := fmt.Errorf("queue %q or its binding was deleted, and is being declared again", level)
	s.t.hub.Problem(missing)
	s.forgetDeclared()
	return event.NotSent(event.Unavailable(missing))
}
