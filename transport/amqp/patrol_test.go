package amqp_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

// soon is well short of the minute after which everything is declared again in any case.
const soon = 40 * time.Second

// reaches publishes an event, and reports whether c has got one.
func (r *rig) reaches(p transport.Publisher, topic string, c transport.Consumer) bool {
	_ = p.Publish(r.ctx(), &transport.Message{Topic: topic, Key: "k"})
	d, err := c.Receive(r.within(200 * time.Millisecond))
	if err == nil {
		r.settle(d, transport.Ack)
	}
	return err == nil
}

func TestADeletedObjectIsPutBackAndReportedThoughNothingIsSent(t *testing.T) {
	for _, c := range []struct{ kind, name string }{
		{"exchange", ""}, {"exchange", ".retry"}, {"exchange", ".ordered.g"}, {"exchange", ".later.due"},
		{"queue", ".dead.g"}, {"queue", ".later.0"},
	} {
		t.Run(c.kind+" NS"+c.name, func(t *testing.T) {
			r := shared(t)
			tr, name := r.open(), r.cfg.Namespace+c.name
			problems := r.problems(tr)
			consumer, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1, Ordered: true, Partitions: 2})
			r.must(err)
			later := func() {
				r.must(tr.Publish(r.ctx(), &transport.Message{Topic: "n", Key: "k", Body: []byte("later"), DeliverAt: time.Now().Add(300 * time.Millisecond)}))
				r.settle(r.expect(consumer, "later"), transport.Retry)
				r.settle(r.expect(consumer, "later"), transport.DeadLetter)
			}
			later()

			exists := func() bool { return r.depth(name) >= 0 }
			if c.kind == "queue" {
				_, err = r.channel().QueueDelete(name, false, false, false)
			} else {
				err = r.channel().ExchangeDelete(name, false, false)
				exists = func() bool {
					return r.channel().ExchangeDeclarePassive(name, "direct", true, false, false, false, nil) == nil
				}
			}
			r.must(err)
			for ctx := r.within(soon); problems(strconv.Quote(name)+" was deleted") == 0 || !exists(); <-time.After(100 * time.Millisecond) {
				r.must(ctx.Err())
			}
			r.eventually("the group is bound", func() bool { return r.reaches(tr, "n", consumer) })
			r.drain(consumer)
			later()
		})
	}
}

func (r *rig) drain(c transport.Consumer) {
	for {
		d, err := c.Receive(r.within(200 * time.Millisecond))
		if err != nil {
			return
		}
		r.settle(d, transport.Ack)
	}
}

func TestAPublisherLetsOtherProcessesSeeThatTheExchangeWasDeleted(t *testing.T) {
	r := shared(t)
	publisher, member := r.open(), r.open()
	problems, c := r.problems(member), r.join(member)
	r.send(publisher, "before")
	r.settle(r.expect(c, "before"), transport.Ack)
	r.must(r.channel().ExchangeDelete(r.cfg.Namespace, false, false))
	for ctx := r.within(soon); !r.reaches(publisher, "n", c); {
		r.must(ctx.Err())
	}
	if problems("was deleted") == 0 {
		t.Error("the member did not report it")
	}
}

func TestAnExchangeThatCouldNotBePutBackAtOnceIsTriedAgain(t *testing.T) {
	r := shared(t)
	user := r.cfg.Namespace
	r.node.AddUser(t, user, "secret", rabbittest.AllRights)
	r.cfg.URLs = []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}
	tr := r.open()
	problems := r.problems(tr)
	r.send(tr, "before")
	r.node.Ctl(t, "set_permissions", user, "^$", ".*", ".*")
	r.must(r.channel().ExchangeDelete(r.cfg.Namespace, false, false))
	r.eventually("it is refused", func() bool { return problems("ACCESS_REFUSED") > 0 })
	r.node.Ctl(t, "set_permissions", user, ".*", ".*", ".*")
	r.insist(tr, "n", "after")
}
