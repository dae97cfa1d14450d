package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// cutsByCharacters reports whether the broker shortens a refusal to 255 characters, where there is room for 255 bytes.
// If the result does not fit, it closes the connection with an internal error.
func (l *link) cutsByCharacters() bool {
	series, _, _ := strings.Cut(text(l.conn.Properties["version"]), ".")
	major, _ := strconv.Atoi(series) // what it cannot read counts as 0
	return major >= 4
}

// checkAskable refuses to ask for o if the broker would close the connection rather than say that o is missing.
// Such an object can still be declared and used.
func (l *link) checkAskable(o object) error {
	excess := limits.RabbitMissingExcess(string(o.kind), o.name, l.node.uri.Vhost)
	if excess == 0 || !l.cutsByCharacters() {
		return nil
	}
	return fmt.Errorf("%w: RabbitMQ 4 closes the connection if it is asked for the %s and does not have it; shorten the name by %d bytes, or use only ASCII",
		transport.ErrPermanent, o, excess)
}

// checkChangeable is checkAskable for the longest names that members, and a repeat of an interrupted change, ask for
// once a group is on its way to the shape of g.
func (l *link) checkChangeable(g *group) error {
	return cmp.Or(l.checkAskable(g.cfg.marker(g.Group, reshapingMark)),
		l.checkAskable(object{queueObject, g.queue(nil, g.Partitions)}), l.checkAskable(object{exchangeObject, g.unkeyed()}))
}

// askApart runs ask on a connection of its own, so that no other is lost if the broker's refusal does not fit.
func (s *session) askApart(ctx context.Context, ask func(*link) error) (overflowed bool, err error) {
	n := s.node
	n.crashes = new(crashes) // this one would say nothing about the node's messages
	l, err := dial(ctx, n, s.t.cfg.ConnectionName+" name check")
	if err != nil {
		return false, event.Unavailable(err)
	}
	defer l.close(ctx)
	if err = ask(l); refusedWith(err, amqp091.InternalError) {
		return true, nil
	}
	return false, err
}

// checkLongName refuses a member whose queue is missing, if it would not declare that queue and the broker cannot say
// that it is missing.
func (g *group) checkLongName(ctx context.Context, s *session) error {
	if g.cfg.Topology == Declare && !g.ReadOnly && !g.settings.Existing {
		return nil
	}
	queue := object{queueObject, g.queue(s, 0)}
	refusal := s.declaringLink().checkAskable(queue)
	if refusal == nil {
		return nil
	}
	missing, err := s.askApart(ctx, func(l *link) error { _, err := l.has(ctx, queue); return err })
	if missing {
		return fmt.Errorf("the queue of group %q seems to be missing: %w", g.Group, refusal)
	}
	if errors.Is(err, event.ErrDenied) { // the account may still be allowed to consume
		return nil
	}
	return err
}

// isStream is [link.isStream] for a name of any length. Only a queue that is no stream gives a refusal.
func (s *session) isStream(ctx context.Context, queue string) (stream bool, err error) {
	const surelyFits = 100 // bytes of names, beside the words of that refusal
	l, err := s.consumingLink(ctx)
	if err != nil {
		return false, err
	}
	if names := queue + l.node.uri.Vhost; len(names) <= surelyFits || len(names) == utf8.RuneCountInString(names) || !l.cutsByCharacters() {
		return l.isStream(ctx, queue)
	}
	_, err = s.askApart(ctx, func(l *link) (err error) {
		stream, err = l.isStream(ctx, queue)
		return err
	})
	return stream, err
}

// lookAtPartition is [visit.look] for a name of any length, since a replay has to count a group's partitions.
func (v *visit) lookAtPartition(ctx context.Context, partition int) error {
	queue := object{queueObject, v.queue(nil, partition)}
	if v.link.checkAskable(queue) == nil {
		_, err := v.look(ctx, queue.name)
		return err
	}
	var there bool
	_, err := v.session.askApart(ctx, func(l *link) (err error) {
		there, err = l.has(ctx, queue)
		return err
	})
	if err == nil && !there {
		err = fmt.Errorf("%w: %w: %q", transport.ErrPermanent, errNoQueue, queue.name)
	}
	return err
}
