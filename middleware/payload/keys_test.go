package payload_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
)

// service is a key service. A test changes it only between calls.
type service struct {
	current string
	err     error
	hangs   bool
	takes   time.Duration
	calls   check.Record[string]
}

func (s *service) answer(ctx context.Context, call string) error {
	if s.calls.Add(call); s.hangs {
		<-ctx.Done()
		return ctx.Err()
	}
	if !pace.Sleep(ctx, time.Millisecond+s.takes) {
		return ctx.Err()
	}
	return s.err
}

func (s *service) Current(ctx context.Context, topic string) (string, []byte, error) {
	return s.current, secretOf("x" + s.current), s.answer(ctx, "current "+topic)
}

func (s *service) Find(ctx context.Context, id string) ([]byte, error) {
	return secretOf(id), s.answer(ctx, "find "+id)
}

func TestAnEventOutlivesTheRotationOfItsKeyButNotItsRemoval(t *testing.T) {
	old := pack(t, packer(t, payload.Config{Keys: ring(t, "k1")}), event(text))
	rotated := packer(t, payload.Config{Keys: ring(t, "k2", "k1")})
	check.Equal(t, "the steps of a new event", pack(t, rotated, event(text)).Headers["hf-payload"], "aes-256-gcm=k2")
	plain, err := rotated.Unpack(t.Context(), old)
	check.OK(t, err)
	check.Equal(t, "the body", string(plain.Body), text)

	_, err = packer(t, payload.Config{Keys: ring(t, "k2")}).Unpack(t.Context(), old)
	check.Is(t, err, payload.ErrUnknownKey)
	check.Names(t, err, `"k1"`)
}

func TestOneReaderOpensTheEventsOfManyPublishers(t *testing.T) {
	reader := packer(t, payload.Config{Keys: ring(t, "k1")})
	for range 100 { // each has a salt of its own
		_, err := reader.Unpack(t.Context(), pack(t, packer(t, payload.Config{Keys: ring(t, "k1")}), event(text)))
		check.OK(t, err)
	}
}

func TestNoTwoEventsShareANonce(t *testing.T) {
	p := packer(t, payload.Config{Keys: ring(t, "k1")})
	check.Equal(t, "whether they are the same", bytes.Equal(pack(t, p, event(text)).Body, pack(t, p, event(text)).Body), false)
}

func TestAKeyServiceIsAskedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{current: "arn:aws:kms:key/1"}
		p := packer(t, payload.Config{Keys: s})
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				_, err := p.Unpack(t.Context(), pack(t, p, event(text)))
				check.Equal(t, "the error", err, nil)
			})
		}
		all.Wait()
		check.List(t, "the calls", s.calls.All(), "current note.taken", "find arn:aws:kms:key/1")
		s.current = "k2"
		time.Sleep(time.Minute)
		check.Equal(t, "the steps", pack(t, p, event(text)).Headers["hf-payload"], "aes-256-gcm=k2")
	})
}

func TestAKeyServiceThatIsDownIsAnOutageOnlyWithoutARecentAnswer(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := &service{current: "k1"}
			p := packer(t, payload.Config{Keys: s})
			packed := pack(t, p, event(text))
			_, err := p.Unpack(t.Context(), packed)
			check.OK(t, err)

			s.err, s.hangs = errDown, hangs
			time.Sleep(59 * time.Minute)
			for range 100 {
				_, err = p.Unpack(t.Context(), pack(t, p, event(text)))
				check.OK(t, err)
			}
			check.Equal(t, "the calls", len(s.calls.All()), 4)

			time.Sleep(time.Minute)
			_, err = p.Pack(t.Context(), event(text))
			check.Is(t, err, transport.ErrUnavailable, transport.ErrNotSent)
			_, err = p.Unpack(t.Context(), packed)
			check.Is(t, err, transport.ErrUnavailable)
			check.Names(t, err, `find the key "k1": unavailable`)
			time.Sleep(time.Hour) // for the calls that hang
		})
	}
}

func TestASlowKeyServiceIsStillHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{current: "k1", takes: 5 * time.Second}
		p := packer(t, payload.Config{Keys: s})
		pack(t, p, event(text))
		s.current = "k2"
		time.Sleep(time.Minute)
		for _, want := range []string{"k1", "k2"} {
			check.Equal(t, "the steps", pack(t, p, event(text)).Headers["hf-payload"], "aes-256-gcm="+want)
			time.Sleep(s.takes)
		}
	})
}

func TestAWithdrawnKeyStopsWorkingWithinAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{current: "k1"}
		p := packer(t, payload.Config{Keys: s})
		packed := pack(t, p, event(text))
		_, err := p.Unpack(t.Context(), packed)
		check.OK(t, err)
		s.err = payload.ErrUnknownKey
		time.Sleep(time.Minute)
		for range 2 {
			_, err = p.Unpack(t.Context(), packed)
			check.Is(t, err, payload.ErrUnknownKey)
		}
	})
}

func TestAKeyIDThatCannotTravelIsRefused(t *testing.T) {
	for _, id := range []string{"", "a,b", "a b", "ké", strings.Repeat("k", 1025)} {
		_, err := packer(t, payload.Config{Keys: &service{current: id}}).Pack(t.Context(), event(text))
		check.Is(t, err, transport.ErrPermanent)
		check.Names(t, err, "key's ID")
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	cfg := payload.Config{Keys: ring(t, "kq")}
	printed := fmt.Sprintf("%v %+v %#v", cfg, cfg, cfg)
	for _, form := range []string{"qqqq", "113 113", "0x71, 0x71"} {
		check.Equal(t, form, strings.Contains(printed, form), false)
	}
}
