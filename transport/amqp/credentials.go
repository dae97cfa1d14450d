package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/login"
)

// withCredentials returns n with those that the user's function gives now, if there is one.
func (n node) withCredentials(ctx context.Context) (node, error) {
	if n.credentials == nil {
		return n, nil
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	grant, err := n.credentials.Get(ctx)
	if err != nil {
		return n, err
	}
	if strings.Contains(grant.User+grant.Secret, "\x00") { // PLAIN's separator, and the broker would log both
		n.credentials.Refused(grant)
		return n, errors.New("the credentials have a NUL byte")
	}
	n.grant, n.uri.Username, n.uri.Password = grant, cmp.Or(grant.User, n.uri.Username), grant.Secret
	return n, nil
}

// refused has the next connection ask for new credentials, though these have not expired by their own word.
func (n node) refused() {
	if n.grant != nil {
		n.credentials.Refused(n.grant)
	}
}

// renew gives the broker each new secret before the last one expires, until ctx ends. If none is to be had, the
// link stays: a password goes on working, and a token ends in [link.explain].
func (l *link) renew(ctx context.Context) {
	for grant := l.node.grant; grant != nil && !grant.Renew.IsZero() && pace.Sleep(ctx, time.Until(grant.Renew)); {
		fresh := l.awaitGrant(ctx)
		if fresh != nil && fresh.Secret != grant.Secret {
			if err := l.conn.UpdateSecret(fresh.Secret, "renewal"); err != nil {
				return // the broker refuses by closing the connection
			}
		}
		grant = fresh
	}
}

// awaitGrant asks for new credentials until it has them, or returns nil when ctx ends.
func (l *link) awaitGrant(ctx context.Context) *login.Grant {
	var reported time.Time
	for wait := pace.Backoff(); ; {
		asking, cancel := context.WithTimeout(ctx, l.node.timeout)
		grant, err := l.node.credentials.Fresh(asking)
		cancel()
		if err == nil || ctx.Err() != nil {
			return grant
		}
		if time.Since(reported) > reportPause {
			reported = time.Now()
			l.node.problem(fmt.Errorf("renew the login to %s: %w", l.node, err))
		}
		pace.Sleep(ctx, wait.NextBackOff())
	}
}

// explain returns the error that closed a channel, unless it shows that the login has lapsed. Up to 4.2.5 the
// broker then keeps the connection, and refuses all that it is asked as if the rights were missing. That is an
// outage, which a new login ends, so explain drops the link and returns an error that is no refusal.
func (l *link) explain(err error) error {
	reason := denial(err)
	// A reason is cut short after long names, and an authorization backend may fail for one name alone.
	if !tokenExpired(err) && (len(reason) == maxShortString || strings.Contains(reason, backendFailed)) {
		if reason = denial(l.probe()); l.conn.IsClosed() {
			return amqp091.ErrClosed
		}
	}
	if !strings.Contains(reason, backendFailed) {
		return err
	}
	lapse := &amqp091.Error{Code: amqp091.AccessRefused, Reason: "the login has lapsed: " + reason}
	l.drop(lapse)
	return lapse
}

// probe asks for something that has short names, needs a right, and changes nothing.
func (l *link) probe() error {
	ch, err := l.conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	return ch.ExchangeUnbind("amq.topic", "holdfast-probe", "amq.topic", false, nil)
}

// backendFailed is in a denial that no rule gave: the broker could not look the rights up.
const backendFailed = " returned an error: "

// denial returns the broker's words if it refused access, and otherwise nothing.
func denial(err error) string {
	if reply, ok := errors.AsType[*amqp091.Error](err); ok && reply.Server && reply.Code == amqp091.AccessRefused {
		return reply.Reason
	}
	return ""
}

func tokenExpired(err error) bool {
	_, cause, _ := strings.Cut(denial(err), backendFailed)
	return strings.Contains(cause, "token has expired")
}
