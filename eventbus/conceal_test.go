package eventbus_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
)

// scrambled stands for a codec that encrypts.
type scrambled[T any] struct{ broken *atomic.Bool }

func scramble(text []byte) (out []byte) {
	for _, b := range text {
		out = append(out, ^b)
	}
	return out
}

func (scrambled[T]) ContentType() string { return "application/x-scrambled" }

func (scrambled[T]) Marshal(v T) ([]byte, error) {
	text, err := json.Marshal(v)
	return scramble(text), err
}

func (c scrambled[T]) Unmarshal(body []byte) (v T, err error) {
	if c.broken != nil && c.broken.Load() {
		return v, errBoom
	}
	return v, json.Unmarshal(scramble(body), &v)
}

// legible stands for a binary format that shows its strings, as protobuf does.
type legible[T any] struct{}

func (legible[T]) ContentType() string { return "application/x-legible" }

func (legible[T]) Marshal(v T) ([]byte, error) {
	text, err := json.Marshal(v)
	return append([]byte{0}, text...), err
}

func (legible[T]) Unmarshal(body []byte) (v T, err error) { return v, json.Unmarshal(body[1:], &v) }

type patient struct {
	Name     string
	Age      int
	Born     time.Time
	Scan     []byte
	Contacts map[string]string
	Password string
}

var ada = patient{
	Name: "Ada Lovelace\nof Ockham", Age: 36, Born: time.Date(1815, 12, 10, 0, 0, 0, 0, time.UTC), Scan: []byte("fracture"),
	Contacts: map[string]string{"Babbage": "cb@engine.example"}, Password: "hunter2000",
}

var admitted = eventbus.NewTopic[patient]("admitted")

func quote(p patient) error {
	return fmt.Errorf("cannot admit %v, %+v, %q (%s, %.5s) with %s", p, p, p.Name, strings.ToUpper(p.Name), p.Name[4:], p.Scan)
}

func wantHidden(t *testing.T, where, text string) {
	t.Helper()
	for _, secret := range []string{"ada ", "lovel", "ockham", "age:36", "1815", "fracture", "102 114", "babbage", "engine.example", "hunter2000"} {
		if strings.Contains(strings.ToLower(text), secret) {
			t.Errorf("%s has %q: %s", where, secret, text)
		}
	}
}

// overhearer keeps every error that a watcher is shown, as it is.
type overhearer struct{ check.Record[string] }

func (o *overhearer) Watch(middleware.Watched) middleware.Hooks {
	note := func(err error) error { o.Add(fmt.Sprint(err)); return err }
	return middleware.Hooks{
		Handle: func(next eventbus.Handler) eventbus.Handler {
			return func(ctx context.Context, m *eventbus.Message) error { return note(next(ctx, m)) }
		},
		Batch: func(ctx context.Context, _ []context.Context, next func(context.Context) error) error {
			return note(next(ctx))
		},
	}
}

func TestAnErrorNeverQuotesAValueThatTravelledEncrypted(t *testing.T) {
	type topic = eventbus.Topic[patient]
	size := eventbus.Batch{Size: 10}
	for name, route := range map[string]func(topic) eventbus.Route{
		"an error": func(t topic) eventbus.Route {
			return t.Route(func(_ context.Context, p patient) error { return quote(p) })
		},
		"a panic": func(t topic) eventbus.Route {
			return t.Route(func(_ context.Context, p patient) error { panic(quote(p)) })
		},
		"a validation": func(t topic) eventbus.Route {
			return t.WithValidation(quote).Route(func(context.Context, patient) error { return nil })
		},
		"an upgrade": func(t topic) eventbus.Route {
			up := eventbus.Upgrade(t, func(p patient) (int, error) { return 0, quote(p) })
			return eventbus.NewTopic[int]("admitted").WithSchemaVersion(2, up).Route(func(context.Context, int) error { return nil })
		},
		"a batch": func(t topic) eventbus.Route {
			return t.BatchRoute(size, func(_ context.Context, all []patient) error { return quote(all[0]) })
		},
		"a batch's outcomes": func(t topic) eventbus.Route {
			return t.BatchRoute(size, func(_ context.Context, all []patient) error { return eventbus.BatchResult([]error{quote(all[0])}) })
		},
	} {
		for _, codec := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, codec=%v", name, codec), func(t *testing.T) {
				heard, sent := &overhearer{}, admitted
				cfg := eventbus.Config{LogBodies: true, Watchers: []eventbus.Watcher{heard}}
				if codec {
					sent = sent.WithCodec(scrambled[patient]{})
				} else {
					cfg.Payload = encrypting(t)
				}
				run(t, cfg, func(t *testing.T, r *rig) {
					r.join(eventbus.Subscription{}, route(sent))
					emit(r, sent, ada)
					pass(time.Hour)
					cause := r.deadLetter().Cause
					check.Contains(t, cause, "cannot admit", "Name:", "[redacted]")
					wantHidden(t, "the cause", cause)
					wantHidden(t, "the log", r.log.String())
					wantHidden(t, "a watcher", strings.Join(heard.All(), "\n"))
				})
			})
		}
	}
}

func TestAnErrorKeepsItsValuesIfTheBodyShowsThemAnyway(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		topic := admitted.WithCodec(legible[patient]{})
		r.join(eventbus.Subscription{}, topic.Route(func(_ context.Context, p patient) error {
			return eventbus.Permanent(fmt.Errorf("%.3s, %d, cannot log in with %s", p.Name, p.Age, p.Password))
		}))
		emit(r, topic, ada)
		check.Equal(t, "the cause", r.deadLetter().Cause, "Ada, 36, cannot log in with [redacted]")
	})
}

func TestAnErrorIsWithheldIfItsEventCannotBeDecodedAgain(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		codec := scrambled[patient]{broken: &atomic.Bool{}}
		topic := admitted.WithCodec(codec)
		r.join(eventbus.Subscription{}, topic.Route(func(_ context.Context, p patient) error {
			codec.broken.Store(true)
			return eventbus.Permanent(quote(p))
		}))
		emit(r, topic, ada)
		check.Equal(t, "the cause", r.deadLetter().Cause, "[withheld]")
	})
}

func TestASecretThatMiddlewareDecodesIsHidden(t *testing.T) {
	unscramble := func(next eventbus.Handler) eventbus.Handler {
		return func(ctx context.Context, m *eventbus.Message) error {
			m = m.Clone()
			m.Body = scramble(m.Body)
			return next(ctx, m)
		}
	}
	run(t, eventbus.Config{HandleMiddleware: []eventbus.HandleMiddleware{unscramble}}, func(t *testing.T, r *rig) {
		r.join(eventbus.Subscription{}, admitted.Route(func(_ context.Context, p patient) error {
			return eventbus.Permanent(errors.New("wrong: " + p.Password))
		}))
		emit(r, admitted.WithCodec(scrambled[patient]{}), ada)
		check.Equal(t, "the cause", r.deadLetter().Cause, "wrong: [redacted]")
	})
}

func TestPrivateRequestsAndRepliesAreNotQuoted(t *testing.T) {
	run(t, eventbus.Config{Payload: encrypting(t)}, func(t *testing.T, r *rig) {
		admit := eventbus.NewFunction(admitted, eventbus.NewTopic[int]("bed"))
		find := eventbus.NewFunction(eventbus.NewTopic[int]("find"), admitted)
		r.join(eventbus.Subscription{Concurrency: 2},
			admit.Route(r.Bus, func(_ context.Context, p patient) (int, error) { return 0, quote(p) }),
			find.Route(r.Bus, func(context.Context, int) (patient, error) { return ada, nil }),
			eventbus.Route{Topic: "visit", Handler: func(ctx context.Context, _ *eventbus.Message) error {
				p, err := find.Request(ctx, r.Bus, 1)
				check.OK(t, err)
				return eventbus.Permanent(quote(p))
			}},
			eventbus.Route{Topic: "call", Handler: func(ctx context.Context, _ *eventbus.Message) error {
				reply, err := r.Request(ctx, &eventbus.Message{Topic: "find", Body: []byte("1")})
				check.OK(t, err)
				return eventbus.Permanent(errors.New(string(reply.Body)))
			}},
		)
		_, err := admit.Request(t.Context(), r.Bus, ada)
		check.Names(t, err, "cannot admit")
		wantHidden(t, "the error reply", err.Error())
		for i, topic := range []string{"visit", "call"} {
			r.publish(topic)
			wantHidden(t, "the cause of the caller's event", r.broker.DeadLetters("g")[i].Cause)
		}
	})
}

func TestTheErrorOfPublishingAPrivateValueDoesNotQuoteIt(t *testing.T) {
	_, err := admitted.RequireEncryption().WithValidation(quote).Message(ada)
	check.Is(t, err, eventbus.ErrValidation)
	check.Names(t, err, "cannot admit")
	wantHidden(t, "the error", err.Error())
}

func TestABatchsErrorsQuoteNeitherItsOtherEventsNorItsReplies(t *testing.T) {
	run(t, eventbus.Config{Payload: encrypting(t)}, func(t *testing.T, r *rig) {
		find := eventbus.NewFunction(eventbus.NewTopic[int]("find"), eventbus.NewTopic[string]("found"))
		r.route(eventbus.Subscription{Group: "finder"}, find.Route(r.Bus, func(context.Context, int) (string, error) { return "Menabrea", nil }))
		r.join(eventbus.Subscription{}, admitted.BatchRoute(eventbus.Batch{Size: 2}, func(ctx context.Context, all []patient) error {
			doctor, err := find.Request(ctx, r.Bus, 1)
			check.OK(t, err)
			err = eventbus.Permanent(fmt.Errorf("%s: %w", doctor, quote(all[0])))
			return eventbus.BatchResult([]error{nil, err})
		}))
		emit(r, admitted, ada, patient{Name: "Grace"})
		cause := r.deadLetter().Cause
		check.Contains(t, cause, "[redacted]: cannot admit")
		wantHidden(t, "the cause", cause)
	})
}

func TestAnOutputThatFailsValidationIsNotQuotedIfItsInputWasPrivate(t *testing.T) {
	run(t, eventbus.Config{Payload: encrypting(t)}, func(t *testing.T, r *rig) {
		find := eventbus.NewFunction(eventbus.NewTopic[int]("find"), admitted.WithValidation(quote))
		r.join(eventbus.Subscription{}, find.Route(r.Bus, func(context.Context, int) (patient, error) { return ada, nil }))
		_, err := find.Request(t.Context(), r.Bus, 1)
		check.Names(t, err, "validation failed: cannot admit")
		wantHidden(t, "the error reply", err.Error())
	})
}

// causeOf returns the cause of the dead letter that an event with this body becomes.
func causeOf(t *testing.T, cfg eventbus.Config, route eventbus.Route, body []byte) (cause string) {
	run(t, cfg, func(t *testing.T, r *rig) {
		r.join(eventbus.Subscription{}, route)
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: route.Topic, Body: body}))
		cause = r.deadLetter().Cause
	})
	return cause
}

func accept[T any](context.Context, T) error { return nil }

func TestAnErrorOfDecodingNamesFieldsAndNotValues(t *testing.T) {
	private := eventbus.Config{Payload: encrypting(t)}
	cause := causeOf(t, eventbus.Config{}, admitted.WithCodec(scrambled[patient]{}).Route(accept), scramble([]byte(`{"Born":"10 December 1815"}`)))
	check.Contains(t, cause, "parsing time [redacted]")
	wantHidden(t, "a codec's error", cause)
	wantHidden(t, "the error of a map", causeOf(t, private, eventbus.NewTopic[map[int]int]("a").Route(accept), []byte(`{"Lovelace":1}`)))
	check.Contains(t, causeOf(t, private, admitted.Route(accept), []byte(`{"Age":"old"}`)), "patient.Age")
	check.Contains(t, causeOf(t, private, admitted.Strict().Route(accept), []byte(`{"Ward":4}`)), `"Ward" is unknown`)
}

func TestAFailedValidationKeepsItsCause(t *testing.T) {
	route := admitted.WithValidation(func(patient) error { return errBoom }).Route(accept)
	check.Contains(t, causeOf(t, eventbus.Config{Payload: encrypting(t)}, route, []byte(`{"Name":"its validation failed"}`)), "validation failed: ")
}

func TestAPlainCodecsErrorsStayWhole(t *testing.T) {
	type price struct {
		Order, Cents int
		Currency     string
	}
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		priced := eventbus.NewTopic[price]("priced").WithCodec(legible[price]{})
		find := eventbus.NewFunction(eventbus.NewTopic[int]("find"), priced)
		r.route(eventbus.Subscription{Group: "finder"}, find.Route(r.Bus, func(context.Context, int) (price, error) { return price{48213, 500, "EUR"}, nil }))
		r.join(eventbus.Subscription{}, priced.Route(func(ctx context.Context, p price) error {
			for range 40 {
				_, err := find.Request(ctx, r.Bus, 1)
				check.OK(t, err)
			}
			return eventbus.Permanent(fmt.Errorf("cannot charge %v", p))
		}))
		emit(r, priced, price{48213, 500, "EUR"})
		check.Equal(t, "the cause", r.deadLetter().Cause, "cannot charge {48213 500 EUR}")
	})
}
