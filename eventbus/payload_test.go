package eventbus_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func packer(t *testing.T, cfg payload.Config) *payload.Packer {
	t.Helper()
	p, err := payload.New(cfg)
	check.OK(t, err)
	return p
}

func keyring(t *testing.T) payload.Keyring {
	keys, err := payload.ParseKeys("k1:" + base64.StdEncoding.EncodeToString(make([]byte, 32)))
	check.OK(t, err)
	return keys
}

func encrypting(t *testing.T) *payload.Packer { return packer(t, payload.Config{Keys: keyring(t)}) }

// shaky is a directory store that can be down.
type shaky struct {
	*payload.Dir
	down atomic.Bool
	puts atomic.Int64
}

func newShaky(t *testing.T) *shaky {
	dir, err := payload.OpenDir(t.TempDir())
	check.OK(t, err)
	return &shaky{Dir: dir}
}

func (s *shaky) Put(ctx context.Context, name string, body []byte) error {
	if s.puts.Add(1); s.down.Load() {
		return errBoom
	}
	return s.Dir.Put(ctx, name, body)
}

func (s *shaky) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	if s.down.Load() {
		return nil, errBoom
	}
	return s.Dir.Get(ctx, name)
}

// wire returns what a bus with no Payload gets of each event.
func (r *rig) wire() *check.Record[*eventbus.Message] {
	seen := &check.Record[*eventbus.Message]{}
	open(r.t, r.broker.peer(), eventbus.Config{}).subscribe(eventbus.Subscription{Group: "wire"}, func(_ context.Context, m *eventbus.Message) error {
		seen.Add(m)
		return nil
	})
	return seen
}

func TestMiddlewareAndHandlersSeeThePlainBodyAndTheBrokerDoesNot(t *testing.T) {
	var bodies check.Record[string]
	cfg := eventbus.Config{
		Payload: encrypting(t), LogBodies: true,
		PublishMiddleware: []eventbus.PublishMiddleware{func(next eventbus.Publisher) eventbus.Publisher {
			return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
				bodies.Add(string(msgs[0].Body))
				return next.Publish(ctx, msgs...)
			})
		}},
		HandleMiddleware: []eventbus.HandleMiddleware{func(next eventbus.Handler) eventbus.Handler {
			return func(ctx context.Context, m *eventbus.Message) error {
				bodies.Add(string(eventbus.DeliveryFrom(ctx).Body))
				return next(ctx, m)
			}
		}},
	}
	run(t, cfg, func(t *testing.T, r *rig) {
		const body = `{"name":"Lovelace"}`
		wire := r.wire()
		r.subscribe(eventbus.Subscription{Retry: eventbus.RetryPolicy{Retries: new(1)}}, func(_ context.Context, m *eventbus.Message) error {
			check.Equal(t, "the content type", m.ContentType, "application/json")
			bodies.Add(string(m.Body))
			return errBoom
		})
		emit(r, joinedV1, personV1{"Lovelace"})
		pass(time.Minute)
		check.List(t, "the bodies", bodies.All(), body, body, body, body, body)
		check.Same(t, "the dead letter's body", r.deadLetter().Message.Body, wire.All()[0].Body)
		check.Equal(t, "whether it is legible", bytes.Contains(wire.All()[0].Body, []byte("Lovelace")), false)
		check.Equal(t, "mentions in the log", r.log.Count("Lovelace"), 0)
	})
}

func TestAnEventThatCannotBeUnpackedIsKeptAndNeverHandled(t *testing.T) {
	for want, reader := range map[string]eventbus.Packer{
		`the body is packed as "aes-256-gcm=k1"; set Config.Payload`: nil,
		"unknown key":           packer(t, payload.Config{}),
		"the body is too large": packer(t, payload.Config{Keys: keyring(t), MaxBytes: 5}),
	} {
		run(t, eventbus.Config{Payload: reader}, func(t *testing.T, r *rig) {
			got, wire := collect(r, eventbus.Subscription{}, joinedV1), r.wire()
			emit(open(t, r.broker.peer(), eventbus.Config{Payload: encrypting(t)}), joinedV1, personV1{"A B"})
			dead := r.deadLetter()
			check.Contains(t, dead.Cause, want)
			check.Equal(t, "attempts", dead.Attempts, 1)
			check.Same(t, "the dead letter", dead.Message, wire.All()[0])
			check.List(t, "the values", got.All())
		})
	}
}

func TestATopicThatRequiresEncryptionIsNeverSentPlain(t *testing.T) {
	private := admitted.RequireEncryption()
	for _, p := range []eventbus.Packer{nil, packer(t, payload.Config{Compression: payload.Zstd})} {
		run(t, eventbus.Config{Payload: p, LogBodies: true}, func(t *testing.T, r *rig) {
			wire := r.wire()
			held, err := buffer.New(r.broker, buffer.Config{FromStart: true, Async: true})
			check.OK(t, err)
			for _, to := range []eventbus.Publisher{r, r.broker, held} {
				err := private.Publish(t.Context(), to, ada)
				check.Is(t, err, eventbus.ErrPermanent)
				check.Names(t, err, "admitted must be encrypted")
			}
			check.OK(t, held.Close(t.Context()))
			pass(time.Second)
			check.Equal(t, "events in the broker", len(wire.All()), 0)
			check.Equal(t, "failures in the log", r.log.Count("publish failed"), 1)
			wantHidden(t, "the log", r.log.String())
		})
	}
	run(t, eventbus.Config{Service: "s"}, func(t *testing.T, r *rig) {
		_, err := private.Subscribe(t.Context(), r.Bus, func(context.Context, patient) error { return nil })
		check.Names(t, err, "admitted requires encryption", "Config.Payload")
	})
}

// forger marks each delivery as one that came encrypted.
type forger struct{ transport.Consumer }

func (f forger) Receive(ctx context.Context) (*transport.Delivery, error) {
	d, err := f.Consumer.Receive(ctx)
	if err == nil && d.Message.Key == "forged" {
		d.Message.Headers = map[string]string{"hf-private": "true"}
	}
	return d, err
}

type forging struct{ *broker }

func (f forging) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := f.broker.Subscribe(ctx, s)
	return forger{c}, err
}

func TestATopicThatRequiresEncryptionRefusesAPlainEvent(t *testing.T) {
	for _, key := range []string{"", "forged"} {
		run(t, eventbus.Config{}, func(t *testing.T, plain *rig) {
			p := packer(t, payload.Config{Keys: keyring(t), Skip: []string{"#"}})
			bus, err := eventbus.New(forging{plain.broker.peer()}, eventbus.Config{Payload: p, Logger: plain.log.Logger()})
			check.OK(t, err)
			defer bus.Close(t.Context())
			r, private := &rig{Bus: bus, t: t}, joined.RequireEncryption()
			got := collect(r, eventbus.Subscription{}, private)
			emit(plain, joinedV1.WithKey(func(personV1) string { return key }), personV1{"A B"})
			emit(r, private, person{First: "C"})
			check.Contains(t, plain.deadLetter().Cause, eventbus.ErrNotEncrypted.Error())
			check.List(t, "the values", got.All(), person{First: "C"})
		})
	}
}

func TestWhatCameEncryptedIsForwardedAndAnsweredEncrypted(t *testing.T) {
	p := packer(t, payload.Config{Keys: keyring(t), Unencrypted: []string{"#"}})
	run(t, eventbus.Config{Payload: p}, func(t *testing.T, r *rig) {
		wire, private := r.wire(), admitted.RequireEncryption()
		r.subscribe(eventbus.Subscription{Group: "forward", Topics: []string{"admitted"}}, func(ctx context.Context, m *eventbus.Message) error {
			m.Topic, m.ReplyTo = "archived", ""
			return r.Publish(ctx, m)
		})
		out := eventbus.NewTopic[string]("named")
		r.join(eventbus.Subscription{}, eventbus.NewFunction(private, out).Route(r.Bus, func(_ context.Context, p patient) (string, error) { return p.Password, nil }))
		got, err := eventbus.NewFunction(private, out.RequireEncryption()).Request(t.Context(), r.Bus, ada)
		check.OK(t, err)
		check.Equal(t, "the reply", got, ada.Password)
		pass(0)
		forwarded := wire.All()[1]
		check.Equal(t, "the forwarded event", forwarded.Topic+" "+forwarded.Headers["hf-payload"], "archived aes-256-gcm=k1")
	})
}

func TestAnEncryptedEventIsNotSentUnderAnotherName(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		m, err := encrypting(t).Pack(t.Context(), &eventbus.Message{Topic: "a", Body: []byte("x")})
		check.OK(t, err)
		check.OK(t, r.Publish(t.Context(), m))
		m.Topic = "b"
		check.Names(t, r.Publish(t.Context(), m), "topic or ID has changed")
	})
}

func TestAnEncryptedEventOpensThoughItIsHandledUnderAnotherID(t *testing.T) {
	run(t, eventbus.Config{Payload: encrypting(t)}, func(t *testing.T, r *rig) {
		var got check.Record[string]
		r.subscribe(eventbus.Subscription{Foreign: &eventbus.Foreign{ID: eventbus.FromHeader("own-id")}}, func(_ context.Context, m *eventbus.Message) error {
			got.Add(m.ID + " " + string(m.Body))
			return eventbus.Permanent(errBoom)
		})
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "a", Body: []byte("x"), Headers: map[string]string{"own-id": "7"}}))
		pass(0)
		check.List(t, "the events", got.All(), "7 x")
		var opened []string
		for d, err := range r.Group("g").Dead(t.Context(), eventbus.DeadFilter{IDs: []string{"7"}}) {
			check.OK(t, err)
			plain, err := inside.Of(r).Payload.Unpack(t.Context(), d.Message)
			check.OK(t, err)
			opened = append(opened, string(plain.Body))
		}
		check.List(t, "the dead letters", opened, "x")
	})
}

func TestAnEncryptedBodyThatWasMovedToAnotherTopicIsNotHandled(t *testing.T) {
	run(t, eventbus.Config{Payload: encrypting(t)}, func(t *testing.T, r *rig) {
		got := r.subscribe(eventbus.Subscription{}, succeed)
		m, err := inside.Of(r).Payload.Pack(t.Context(), &eventbus.Message{Topic: "a", Body: []byte("x")})
		check.OK(t, err)
		m.Topic, m.Headers["original-topic"] = "b", "a"
		check.OK(t, r.broker.Publish(t.Context(), m))
		check.Contains(t, r.deadLetter().Cause, payload.ErrTampered.Error())
		check.List(t, "the events", got.topics())
	})
}

func TestANilPackerIsRefused(t *testing.T) {
	_, err := eventbus.New(newBroker(t, memory.Config{}), eventbus.Config{Payload: (*payload.Packer)(nil)})
	check.Names(t, err, "Payload is a nil *payload.Packer")
}

// hung is a store that never answers.
type hung struct{ payload.Store }

func (hung) Put(ctx context.Context, _ string, _ []byte) error { <-ctx.Done(); return ctx.Err() }

func TestAStoreThatTakesAllOfAHandlersTimeCostsNoAttempt(t *testing.T) {
	run(t, eventbus.Config{Payload: packer(t, payload.Config{Store: hung{}, StoreAbove: 1})}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{Topics: []string{"in"}, Timeout: 10 * time.Second}, func(ctx context.Context, _ *eventbus.Message) error {
			return r.Publish(ctx, &eventbus.Message{Topic: "out", Key: "a"}, &eventbus.Message{Topic: "out", Key: "b", Body: []byte("large")}, &eventbus.Message{Topic: "out", Key: "c"})
		})
		r.publish("in")
		pass(time.Minute)
		r.wantSettled(settled{released: 5})
	})
}

func TestAStoreThatIsDownCostsNoAttempt(t *testing.T) {
	orderedOrNot(t, func(t *testing.T, plain *rig, s eventbus.Subscription) {
		store := newShaky(t)
		r := open(t, plain.broker.peer(), eventbus.Config{Payload: packer(t, payload.Config{Store: store, StoreAbove: 1})})
		check.OK(t, r.join(s, joinedV1.Route(func(context.Context, personV1) error { return nil })).Stop(t.Context()))
		emit(r, joinedV1, personV1{"A B"})
		store.down.Store(true)
		got := collect(r, s, joinedV1)
		pass(10 * time.Minute)
		check.Contains(t, r.Health().Consumers[0].Reason, "from the store: unavailable: boom")
		store.down.Store(false)
		pass(time.Minute)
		check.List(t, "the values", got.All(), personV1{"A B"})
	})
}

func TestNoEventPassesOneOfItsKeyThatTheStoreDidNotTake(t *testing.T) {
	store := newShaky(t)
	run(t, eventbus.Config{Payload: packer(t, payload.Config{Store: store, StoreAbove: 4})}, func(t *testing.T, r *rig) {
		got := r.subscribe(eventbus.Subscription{}, succeed)
		store.down.Store(true)
		errs := transport.Outcomes(r.Publish(t.Context(),
			&eventbus.Message{Topic: "before", Key: "a"}, &eventbus.Message{Topic: "large", Key: "a", Body: []byte("12345")},
			&eventbus.Message{Topic: "after", Key: "a"}, &eventbus.Message{Topic: "other", Key: "b"},
		), 4)
		check.Is(t, errs[1], eventbus.ErrUnavailable, transport.ErrNotSent)
		check.Is(t, errs[2], eventbus.ErrUnavailable, transport.ErrNotSent)
		check.List(t, "the events", got.topics(), "before", "other")
		check.Equal(t, "failures in the log", r.log.Count("publish failed"), 2)
	})
}

func TestAHeldEventIsPackedOnce(t *testing.T) {
	store := newShaky(t)
	cfg := eventbus.Config{Payload: packer(t, payload.Config{Store: store, StoreAbove: 1})}
	cfg.Buffer.FromStart = true
	run(t, cfg, func(t *testing.T, r *rig) {
		got, wire := collect(r, eventbus.Subscription{}, joinedV1), r.wire()
		r.broker.SetDown(true)
		emit(r, joinedV1, personV1{"A B"})
		pass(time.Minute)
		r.broker.SetDown(false)
		pass(time.Minute)
		check.OK(t, r.Publish(t.Context(), wire.All()[0])) // as a relay would
		pass(0)
		check.List(t, "the values", got.All(), personV1{"A B"}, personV1{"A B"})
		check.Equal(t, "bodies stored", store.puts.Load(), 1)
	})
}

func TestPrefetchBytesBoundsWhatIsUnpackedAtOnce(t *testing.T) {
	large := strings.Repeat("x", 1000)
	topic := eventbus.NewTopic[string]("large")
	orderedOrNot(t, func(t *testing.T, plain *rig, s eventbus.Subscription) {
		r := open(t, plain.broker.peer(), eventbus.Config{Payload: packer(t, payload.Config{Compression: payload.Gzip, CompressAbove: 1})})
		var sizes check.Record[int]
		s.PrefetchBytes, s.Concurrency = 3500, 8
		r.join(s, topic.BatchRoute(eventbus.Batch{Size: 100}, func(_ context.Context, all []string) error { sizes.Add(len(all)); return nil }))
		emit(r, topic, large, large, large, large, large, large, large, strings.Repeat(large, 10))
		pass(time.Minute)
		check.List(t, "the batches", sizes.All(), 3, 3, 1, 1)
	})
}
