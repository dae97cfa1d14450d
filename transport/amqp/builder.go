package amqp

import (
	"fmt"
	"math"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/transport"
)

const maxShortString = 255

type objectKind string

const (
	exchangeObject objectKind = "exchange"
	queueObject    objectKind = "queue"
	bindingObject  objectKind = "binding to exchange"
)

// object is something in the broker. A binding has the name of the exchange that it takes messages from.
type object struct {
	kind objectKind
	name string
}

func (o object) String() string { return fmt.Sprintf("%s %q", o.kind, o.name) }

// step declares or checks one object. Sending it twice does no harm.
type step struct {
	object
	id       string // the same for steps that do the same
	passive  bool   // it only checks
	private  bool   // the object goes with the connection
	optional bool   // the plan goes on if the broker refuses it
	send     func(ch *amqp091.Channel, noWait bool) error
}

// explain names the step's object in the broker's answer to it.
func (s step) explain(err error) error {
	if isMissing(err) && (s.passive || s.kind != queueObject) {
		return fmt.Errorf("%w: %s: %w", transport.ErrPermanent, s.object, err)
	}
	return classify(fmt.Errorf("%s: %w", s.object, err))
}

// check returns the step that only looks whether o is there.
func (o object) check() step {
	return step{object: o, id: "check " + o.String(), passive: true, send: func(ch *amqp091.Channel, noWait bool) (err error) {
		if o.kind == exchangeObject {
			return ch.ExchangeDeclarePassive(o.name, string(Direct), true, false, false, noWait, nil) // only the name counts
		}
		_, err = ch.QueueDeclarePassive(o.name, true, false, false, noWait, nil)
		return err
	}}
}

// builder writes down the steps that declare or check objects, as the topology mode says. It does no I/O.
type builder struct {
	mode     TopologyMode
	optional bool
	steps    []step
}

// steps returns what plan asks for, in order.
func (c *Config) steps(plan func(*builder)) []step {
	if c.Topology == LeaveAlone {
		return nil
	}
	b := &builder{mode: c.Topology}
	plan(b)
	return b.steps
}

// existing runs plan for objects that are somebody else's to declare.
func (b *builder) existing(plan func()) {
	defer func(mode TopologyMode) { b.mode = mode }(b.mode)
	b.mode = CheckOnly
	plan()
}

// independently runs plan for objects of which the broker may refuse some and still allow the others.
func (b *builder) independently(plan func()) {
	defer func(optional bool) { b.optional = optional }(b.optional)
	b.optional = true
	plan()
}

func (b *builder) exchange(name string, kind ExchangeKind, args amqp091.Table) {
	b.add(step{object: object{exchangeObject, name}, id: fmt.Sprintf("exchange %q %s %v", name, kind, args), send: func(ch *amqp091.Channel, noWait bool) error {
		return ch.ExchangeDeclare(name, string(kind), true, false, false, noWait, args)
	}})
}

func (b *builder) queue(name string, queueType QueueType, args amqp091.Table) {
	args["x-queue-type"] = string(queueType)
	if queueType == Quorum {
		// By default a message is dropped after 20 returns, lost connections included. -1 lifts that on
		// RabbitMQ 4, but on 3.10 drops it at the first.
		args["x-delivery-limit"] = int32(math.MaxInt32)
		// Without reject-publish, the broker falls back to lossy dead-lettering.
		if _, set := args["x-overflow"]; !set {
			args["x-overflow"] = "reject-publish"
		}
		if _, forwards := args["x-dead-letter-exchange"]; forwards {
			args["x-dead-letter-strategy"] = "at-least-once"
		}
	}
	b.add(step{object: object{queueObject, name}, id: fmt.Sprintf("queue %q %v", name, args), send: func(ch *amqp091.Channel, noWait bool) error {
		_, err := ch.QueueDeclare(name, true, false, false, noWait, args)
		return err
	}})
}

// privateQueue lasts as long as the connection. It is not auto-delete: as such a queue goes, RabbitMQ 4
// nacks other people's publishes.
func (b *builder) privateQueue(name string) {
	b.add(step{object: object{queueObject, name}, id: "private " + name, private: true, send: func(ch *amqp091.Channel, noWait bool) error {
		_, err := ch.QueueDeclare(name, false, false, true, noWait, amqp091.Table{"x-queue-type": string(Classic)})
		return err
	}})
}

func (b *builder) bindQueue(queue string, to Binding) {
	b.bind(object{queueObject, queue}, to, func(ch *amqp091.Channel, noWait bool) error {
		return ch.QueueBind(queue, to.Key, to.Exchange, noWait, to.args())
	})
}

func (b *builder) bindExchange(exchange string, to Binding) {
	b.bind(object{exchangeObject, exchange}, to, func(ch *amqp091.Channel, noWait bool) error {
		return ch.ExchangeBind(exchange, to.Key, to.Exchange, noWait, to.args())
	})
}

func (b *builder) bindTo(destination object, to Binding) {
	if destination.kind == exchangeObject {
		b.bindExchange(destination.name, to)
	} else {
		b.bindQueue(destination.name, to)
	}
}

// unbind is fine if there is no such binding, or no such object.
func (b *builder) unbind(destination object, from Binding) {
	id := fmt.Sprintf("unbind %s %q %q %q", destination, from.Exchange, from.Key, from.args())
	b.add(step{object: object{bindingObject, from.Exchange}, id: id, send: func(ch *amqp091.Channel, _ bool) error {
		if destination.kind == exchangeObject {
			return ch.ExchangeUnbind(destination.name, from.Key, from.Exchange, false, from.args())
		}
		return ch.QueueUnbind(destination.name, from.Key, from.Exchange, from.args())
	}})
}

// AMQP has no way to check a binding, so bind does nothing unless it declares.
func (b *builder) bind(destination object, to Binding, send func(*amqp091.Channel, bool) error) {
	if b.mode == Declare {
		id := fmt.Sprintf("bind %s %q %q %q", destination, to.Exchange, to.Key, to.args())
		b.add(step{object: object{bindingObject, to.Exchange}, id: id, send: send})
	}
}

func (b *builder) add(s step) {
	if b.mode == CheckOnly {
		s = s.check()
	}
	s.optional = b.optional
	b.steps = append(b.steps, s)
}
