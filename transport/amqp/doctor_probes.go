package amqp

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/core/progress"
)

// tryRights asks for rights in the real namespace, and changes nothing: each request names a queue that does not
// exist, and the broker checks the rights before it looks.
func (e *examination) tryRights(ctx context.Context, l *link) error {
	cfg := &e.real.cfg
	absent := cfg.Namespace + ".group" + exam.ScratchName("", ".")
	var unknown error
	denied := func(name string, request func(*amqp091.Channel) error) bool {
		err := l.declare(ctx, request)
		refused := refusedWith(err, amqp091.AccessRefused)
		switch {
		case err == nil, isMissing(err), refused && strings.Contains(err.Error(), "access to topic"):
		case refused && strings.Contains(err.Error(), "'"+name+"'"):
			return true
		default:
			unknown = err
		}
		return false
	}
	lacks := func(name, right string, status exam.Status) {
		e.found.Add(fmt.Sprintf("exchange %q", name), exam.Finding{
			Check: exam.Rights, Status: status, Detail: "the account lacks the right to " + right,
			Setting: "permissions", Fix: "To publish it needs write on the exchange, and to subscribe, read.",
		})
	}
	for _, x := range cfg.fixedExchanges() {
		status := exam.Note // a service may use somebody else's exchange in one direction only
		if x.Name == cfg.Namespace && cfg.Topology == Declare {
			status = exam.Failed
		}
		if x.Kind == Default {
			continue
		}
		if denied(x.Name, func(ch *amqp091.Channel) error { return ch.ExchangeBind(x.Name, "", absent, false, nil) }) {
			lacks(x.Name, "write", status)
		}
		if denied(x.Name, func(ch *amqp091.Channel) error { return ch.QueueBind(absent, "", x.Name, false, nil) }) {
			lacks(x.Name, "read", status)
		}
		progress.Note(ctx)
	}
	if cfg.Topology == Declare {
		denied("", func(ch *amqp091.Channel) error { _, err := ch.QueueDelete(absent, false, false, false); return err })
	}
	if unknown != nil {
		return fmt.Errorf("the doctor asks for them with a made-up group, and the answer does not apply to real groups: %w", unknown)
	}
	e.found.Pass(exam.Rights, "the account has them for a new group's queue")
	return nil
}

// probePolicies finds by experiment the keys that no path shows. A probe that fails finds nothing, and the paths
// then show why.
func (e *examination) probePolicies(ctx context.Context) {
	s, err := e.scratch.loop.Connect(ctx)
	if err != nil {
		return
	}
	name := e.scratch.cfg.Namespace + ".probe."
	if s.ensure(ctx, name, func(b *builder) {
		b.exchange(name+"out", Fanout, nil)
		b.queue(name+"out", Classic, amqp091.Table{})
		b.bindQueue(name+"out", Binding{Exchange: name + "out"})
		b.queue(name+"key", Quorum, amqp091.Table{"x-message-ttl": int32(1), "x-dead-letter-exchange": name + "out"})
		for _, overflow := range []string{"drop-head", "reject-publish"} {
			// With an exchange of its own, what it drops does not go to one that a policy names.
			b.queue(name+overflow, Quorum, amqp091.Table{"x-max-length": int32(1), "x-overflow": overflow, "x-dead-letter-exchange": name + "out"})
		}
	}) != nil {
		return
	}
	var key string
	var refusesAnyway, refuses bool
	if s.publishing.declare(ctx, func(ch *amqp091.Channel) (err error) {
		if key, err = keyAfterExpiry(ctx, ch, name+"key", name+"out"); err == nil {
			refusesAnyway, err = refusesWhenFull(ctx, ch, name+"drop-head")
		}
		if err == nil {
			refuses, err = refusesWhenFull(ctx, ch, name+"reject-publish")
		}
		return err
	}) != nil {
		return
	}
	report := func(found bool, setting, value string, r ruling) {
		if found {
			e.found.Add("", r.finding(setting, fmt.Sprintf("a policy sets %s to %s", setting, value)))
		}
	}
	report(key != name+"key", "dead-letter-routing-key", fmt.Sprintf("%q", key), replacedKey)
	report(refusesAnyway, "overflow", "reject-publish", rejectsPublish)
	report(!refuses, "overflow", "drop-head or reject-publish-dlx on quorum queues", dropsHead)
}

// keyAfterExpiry returns the routing key with which a message leaves one queue for another.
func keyAfterExpiry(ctx context.Context, ch *amqp091.Channel, from, to string) (string, error) {
	arrivals, err := ch.Consume(to, "probe", true, false, false, false, nil)
	if err == nil {
		err = ch.PublishWithContext(ctx, "", from, false, false, amqp091.Publishing{})
	}
	if err != nil {
		return "", err
	}
	key := from
	select {
	case d, open := <-arrivals:
		if open {
			key = d.RoutingKey
		}
	case <-time.After(exam.Rest):
	}
	return key, ch.Cancel("probe", false)
}

// refusesWhenFull reports whether a queue that has room for one message refuses any of several.
func refusesWhenFull(ctx context.Context, ch *amqp091.Channel, queue string) (bool, error) {
	if err := ch.Confirm(false); err != nil {
		return false, err
	}
	for range 6 { // a quorum queue lets a few overshoot
		confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", queue, false, false, amqp091.Publishing{})
		if err != nil {
			return false, err
		}
		if stored, err := confirm.WaitContext(ctx); err != nil || !stored {
			return !ch.IsClosed(), err
		}
	}
	return false, nil
}
