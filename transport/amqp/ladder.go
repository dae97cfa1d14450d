package amqp

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// A delayed event falls through a ladder of queues whose TTLs halve down to laterUnit, and waits in those
// that make up its delay in binary. So 23 queues give any delay up to a week, to a tenth of a second.
//
//	level N → … → level 0 → foot → (its key's exit) → out → its exchange, and the sink
const laterUnit = 100 * time.Millisecond

// noExit is the exit header of an event that goes straight from the foot to out.
const noExit = "none"

// ladder is a namespace's delay ladder.
type ladder string

func (l ladder) name(part string) string { return string(l) + ".later." + part }
func (l ladder) foot() string            { return l.name("due") }
func (l ladder) out() string             { return l.name("out") }
func (l ladder) sink() string            { return l.name("sink") }

// level names a level's exchange and queue. Level -1 is the foot, where events are due.
func (l ladder) level(n int) string {
	if n < 0 {
		return l.foot()
	}
	return l.name(strconv.Itoa(n))
}

// exitFor returns the exit header of the events that have this routing key.
func exitFor(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%x", sum[:12])
}

func byHeader(exchange, name, value string) Binding {
	return Binding{Exchange: exchange, Headers: map[string]string{name: value}}
}

// shunAlternate keeps the messages that match from the alternate exchange, whether an argument or a policy names
// it. The broker turns to that only if no binding matches, and a binding to the exchange itself leads nowhere. So
// a message whose queue is missing is returned to its publisher, or kept by the queue that it is leaving.
func (b *builder) shunAlternate(match Binding) { b.bindExchange(match.Exchange, match) }

// declareLevels makes the foot and the levels up to top.
func (l ladder) declareLevels(b *builder, top int) {
	b.exchange(l.foot(), Headers, nil)
	b.shunAlternate(Binding{Exchange: l.foot()})
	b.queue(l.foot(), Quorum, amqp091.Table{"x-overflow": "drop-head", "x-max-length": int32(0)})
	for n := range top + 1 {
		name, below := l.level(n), l.level(n-1)
		waits := byHeader(name, laterHeader+strconv.Itoa(n), "1")
		b.exchange(name, Headers, amqp091.Table{"alternate-exchange": below})
		b.shunAlternate(waits)
		b.queue(name, Quorum, amqp091.Table{"x-dead-letter-exchange": below, "x-message-ttl": (laterUnit << n).Milliseconds()})
		b.bindQueue(name, waits)
	}
}

// declareOut gives every due event to the sink, because a quorum queue would hold on to one that has no
// subscriber, and be jammed by it.
func (l ladder) declareOut(b *builder) {
	b.exchange(l.sink(), Headers, nil)
	b.shunAlternate(Binding{Exchange: l.sink()})
	l.declareSink(b)
	b.exchange(l.out(), Headers, nil)
	b.bindQueue(l.sink(), Binding{Exchange: l.out()})
	b.bindExchange(l.out(), byHeader(l.foot(), exitHeader, noExit))
}

// declareSink makes a queue that keeps nothing. A length limit would not do, since a policy can make that refuse
// messages. It passes them to an exchange where only a probe listens, or a policy's would get them all. That must be
// at most once, which [builder.queue] never asks for.
func (l ladder) declareSink(b *builder) {
	sink := object{queueObject, l.sink()}
	b.add(step{object: sink, id: sink.String(), send: func(ch *amqp091.Channel, noWait bool) error {
		_, err := ch.QueueDeclare(sink.name, true, false, false, noWait, amqp091.Table{
			"x-queue-type": string(Quorum), "x-message-ttl": int32(0),
			"x-dead-letter-exchange": sink.name, "x-dead-letter-strategy": "at-most-once",
		})
		return err
	}})
}

// declareTarget leads due events to target. Those of the first release get the sink too.
func (l ladder) declareTarget(b *builder, target string) {
	b.bindExchange(target, byHeader(l.out(), targetHeader, target))
	b.bindExchange(l.out(), l.oldWay(target))
}

// declareExit makes the queue that gives due events their routing key again. Only an argument can.
func (l ladder) declareExit(b *builder, key string) {
	name := l.name("key." + exitFor(key))
	b.queue(name, Quorum, amqp091.Table{"x-message-ttl": int32(0), "x-dead-letter-exchange": l.out(), "x-dead-letter-routing-key": key})
	b.bindQueue(name, byHeader(l.foot(), exitHeader, exitFor(key)))
}

// oldWay matches the events that go from the foot straight to target, as the first release's do.
func (l ladder) oldWay(target string) Binding { return byHeader(l.foot(), oldTargetHeader, target) }

// declareOldWay needs no name that the first release lacks. The foot's own queue stands in for the sink.
func (l ladder) declareOldWay(b *builder, target string) {
	b.bindQueue(l.foot(), l.oldWay(target))
	b.bindExchange(target, l.oldWay(target))
}
