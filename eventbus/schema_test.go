package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAStrictTopicRefusesARenamedField(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		got := collect(r, eventbus.Subscription{}, eventbus.NewTopic[personV2]("joined").Strict())
		emit(r, joinedV1, personV1{"A B"})
		emit(r, eventbus.NewTopic[personV2]("joined"), personV2{"C", ""})
		check.Contains(t, r.deadLetter().Cause, `the field "name" is unknown`)
		check.List(t, "the values", got.All(), personV2{"C", ""})
	})
}

func TestValidationRunsAtBothEndsAndAfterAnUpgrade(t *testing.T) {
	errNoB := errors.New("the last name must not be B")
	topic := joined.WithValidation(func(p person) error {
		if p.Last == "B" {
			return errNoB
		}
		return nil
	})
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		got := collect(r, eventbus.Subscription{}, topic)
		check.Is(t, topic.Publish(t.Context(), r, person{Last: "B"}), eventbus.ErrValidation, eventbus.ErrPermanent, errNoB)
		check.Equal(t, "events accepted", r.Stats().Accepted, 0)
		emit(r, joinedV1, personV1{"A B"}, personV1{"A C"})
		check.Contains(t, r.deadLetter().Cause, "validation failed: the last name must not be B")
		check.List(t, "the values", got.All(), person{"A", "C", "en"})
	})
}

// based writes a number in a base that it names in a header.
type based struct {
	base int
	down *atomic.Bool
}

func (c based) outage() error {
	if c.down != nil && c.down.Load() {
		return fmt.Errorf("the schema registry: %w", eventbus.ErrUnavailable)
	}
	return nil
}

func (c based) Encode(n int64, m *eventbus.Message) error {
	m.Body, m.ContentType, m.Headers["base"] = strconv.AppendInt(nil, n, c.base), "text/plain", strconv.Itoa(c.base)
	return c.outage()
}

func (c based) Decode(m *eventbus.Message) (int64, error) {
	base, _ := strconv.Atoi(m.Headers["base"])
	n, err := strconv.ParseInt(string(m.Body), base, 64)
	return n, errors.Join(err, c.outage())
}

func TestAMessageCodecWritesHeadersAndReadsByThem(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		topic := eventbus.NewTopic[int64]("counted").WithSchemaVersion(2)
		got := collect(r, eventbus.Subscription{}, topic.WithMessageCodec(based{10, nil}))
		emit(r, topic.WithMessageCodec(based{2, nil}), 5)
		emit(r, topic.WithMessageCodec(based{16, nil}), 255)
		check.List(t, "the values", got.All(), 5, 255)
	})
}

func TestACodecWhoseServiceIsDownCostsNoAttempt(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var down atomic.Bool
		down.Store(true)
		topic := eventbus.NewTopic[int64]("counted").WithMessageCodec(based{10, &down})
		err := topic.Publish(t.Context(), r, 1)
		check.Is(t, err, eventbus.ErrUnavailable)
		check.Equal(t, "whether that is permanent", errors.Is(err, eventbus.ErrPermanent), false)

		got := collect(r, eventbus.Subscription{}, topic)
		emit(r, topic.WithMessageCodec(based{10, nil}), 7)
		pass(5*time.Minute + time.Millisecond)
		down.Store(false)
		pass(time.Second)
		check.List(t, "the values", got.All(), 7)
	})
}

func TestASchemaDescribesTheDeclaration(t *testing.T) {
	codec := scrambled[personV1]{}
	out := joinedV1.WithCodec(codec).WithKey(func(p personV1) string { return p.Name })
	f := eventbus.NewFunction(joined.Strict().RequireEncryption().WithValidation(func(person) error { return nil }), out)
	check.Same(t, "the schema", f.Route(nil, nil).Schema(), eventbus.Schema{
		Topic: "joined", Type: reflect.TypeFor[person](), Version: 3, Strict: true, Validated: true, Encrypted: true,
		Older: []eventbus.Schema{
			{Topic: "joined", Type: reflect.TypeFor[personV1](), Version: 1},
			{Topic: "joined", Type: reflect.TypeFor[personV2](), Version: 2},
		},
		Output: &eventbus.Schema{Topic: "joined", Type: reflect.TypeFor[personV1](), Codec: codec, Version: 1, Keyed: true},
	})
	batch := joined.BatchRoute(eventbus.Batch{}, func(context.Context, []person) error { return nil })
	check.Same(t, "a batch's schema", batch.Schema(), joined.Schema())
	check.Same(t, "an untyped route's", eventbus.Route{Topic: "a.#"}.Schema(), eventbus.Schema{Topic: "a.#", Version: 1})
}
