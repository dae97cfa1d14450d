package doctor_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/memory"
	"github.com/holdfast/holdfast/transport/nats"
)

func newMemory(t *testing.T) *memory.Transport {
	tr, err := memory.New(memory.Config{})
	return opened(t, tr, err)
}

func TestATransportWithNoScratchNamespaceIsOnlyConnected(t *testing.T) {
	tr := newMemory(t)
	gotNothing := bystander(t, tr)
	r := examine(t, tr, doctor.Config{}, nothing).hasNoFailure().has(doctor.OK, "login", "")
	for _, name := range paths {
		r.has(doctor.Unchecked, name, "", "no scratch namespace")
	}
	gotNothing()

	tr.SetDown(true)
	check.Equal(t, "the failures", len(examine(t, tr, doctor.Config{}, nothing).Failures()), 1)
}

// faulty is a transport that can be examined, and breaks a promise.
type faulty struct {
	transport.Transport
	publish func([]*transport.Message) []*transport.Message
	settle  func(*transport.Settlement)
}

func (f faulty) Capabilities() transport.Capabilities { return examinedBy(f.Transport, f) }

func (f faulty) Examine(string) (*exam.Exam, error) {
	return &exam.Exam{
		Scratch: f, Login: f.Connect,
		Review:  func(context.Context) []exam.Finding { return nil },
		Explain: func(f *exam.Finding, _ error) { f.Fix = "Mend it." },
		Remove:  func(context.Context) ([]string, error) { return nil, nil },
	}, nil
}

func (f faulty) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if f.publish != nil {
		copies := slices.Clone(msgs)
		for i, m := range msgs {
			copies[i] = m.Clone()
		}
		msgs = f.publish(copies)
	}
	return f.Transport.Publish(ctx, msgs...)
}

func (f faulty) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := f.Transport.Subscribe(ctx, s)
	return receiver{c, func(ctx context.Context) (*transport.Delivery, error) {
		d, err := c.Receive(ctx)
		if err == nil && f.settle != nil {
			settle := d.Settle
			d.Settle = func(ctx context.Context, o transport.Settlement) error { f.settle(&o); return settle(ctx, o) }
		}
		return d, err
	}}, err
}

func TestEachPathFindsItsOwnFaultAndNoOther(t *testing.T) {
	each := func(topic string, change func(*transport.Message)) faulty {
		return faulty{publish: func(msgs []*transport.Message) []*transport.Message {
			for _, m := range msgs {
				if m.Topic == topic {
					change(m)
				}
			}
			return msgs
		}}
	}
	forgets := func(action transport.Action) faulty {
		return faulty{settle: func(o *transport.Settlement) {
			if o.Action == action {
				o.Action = transport.Ack
			}
		}}
	}
	for _, c := range []struct {
		path, says string
		fault      faulty
	}{
		{"publish", "another topic, key, body or header", each("doctor.publish", func(m *transport.Message) { m.Headers = nil })},
		{"backlog", "100 confirmed, 99 delivered", each("doctor.backlog", func(m *transport.Message) {
			if m.ID == "42" {
				m.Topic = "elsewhere"
			}
		})},
		{"redelivery", "after delivery 1", forgets(transport.Release)},
		{"retry", "1 confirmed, 0 delivered", forgets(transport.Retry)},
		{"retry", "early, by 500ms", faulty{settle: func(o *transport.Settlement) { o.Delay /= 2 }}},
		{"dead letter", "is gone", forgets(transport.DeadLetter)},
		{"delay", "early, by 1s", each("doctor.delay", func(m *transport.Message) { m.DeliverAt = time.Time{} })},
		{"order", "came after", faulty{publish: func(msgs []*transport.Message) []*transport.Message { slices.Reverse(msgs); return msgs }}},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.fault.Transport = newMemory(t)
			r := examine(t, c.fault, doctor.Config{}, nothing).fails(c.path, "", c.says)
			check.Equal(t, "the failures", len(r.Failures()), 1)
		})
	}
}

func TestAQueueThatRefusesWhatDoesNotFitIsANote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, err := memory.New(memory.Config{MaxEvents: 60})
		examine(t, faulty{Transport: opened(t, tr, err)}, doctor.Config{}, nothing).hasNoFailure().notes("backlog", "", "refused some", "lost none")
	})
}

// Nothing here connects.
func TestBadSettingsAreRefusedWithoutThePassword(t *testing.T) {
	rabbit, err := amqp.New(amqp.Config{URLs: []string{"amqp://127.0.0.1"}})
	opened(t, rabbit, err)
	refuses := func(tr transport.Transport, cfg doctor.Config, parts ...string) {
		t.Helper()
		_, err := doctor.Run(t.Context(), tr, cfg)
		check.Names(t, err, parts...)
		check.Equal(t, "whether the password is shown", strings.Contains(fmt.Sprintf("%v %v %#[2]v", err, cfg), "hunter2"), false)
	}
	refuses(nil, doctor.Config{}, "nil")
	refuses(rabbit, doctor.Config{Timeout: -1}, "Timeout")
	for _, url := range []string{"ada:hunter2@127.0.0.1", "amqp://ada:hunter2@127.0.0.1", "http://ada:hunter2/x@127.0.0.1", "http://hunter2@127.0.0.1", "http://ada:hunter2@127.0.0.1:port"} {
		refuses(rabbit, doctor.Config{ManagementURL: url}, "management URL")
	}
	others, err := kafka.New(kafka.Config{URLs: []string{"kafka://127.0.0.1"}})
	for _, tr := range []transport.Transport{opened(t, others, err), openNATS(t, "nats://127.0.0.1", nats.Config{}), newMemory(t)} {
		refuses(tr, doctor.Config{ManagementURL: "http://ada:hunter2@127.0.0.1"}, "management URL")
	}
}
