package kafka

import (
	"context"
	"fmt"
	"math"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
)

// loginError is a fault of the credentials or certificates. No other broker would do better.
type loginError struct{ error }

func (e loginError) Unwrap() error { return e.error }

func (c *conn) logIn(ctx context.Context, a *account) error {
	login, refused, err := a.mechanism(ctx)
	if err != nil {
		return loginError{err}
	}
	offer, err := greet[*saslhandshake.Response](ctx, c, &saslhandshake.Request{Mechanism: login.Name()})
	switch {
	case err != nil:
		return fmt.Errorf("begin SASL: %w", err)
	case kafkago.Error(offer.ErrorCode) == kafkago.IllegalSASLState:
		return loginError{fmt.Errorf("a login is set, but the broker has no SASL on this port; use its SASL port, or remove the login: %w", kafkago.IllegalSASLState)}
	case offer.ErrorCode != 0:
		return loginError{fmt.Errorf("SASL is %s, and the broker offers %q; set SASL to a mechanism that it offers: %w", login.Name(), offer.Mechanisms, kafkago.Error(offer.ErrorCode))}
	}
	fault := "wrong user name or password"
	if a.kind == OAuthBearer {
		fault = "wrong or expired token"
	}
	began := time.Now()
	steps, next, err := login.Start(ctx)
	for done := false; err == nil && !done; {
		answer, lost := greet[*saslauthenticate.Response](ctx, c, &saslauthenticate.Request{AuthBytes: next})
		switch {
		case hungUp(lost): // how some brokers refuse
			refused()
			return fmt.Errorf("the broker hung up at the login, which may mean a %s: %w", fault, lost)
		case lost != nil:
			return lost
		case answer.ErrorCode != 0:
			err = fmt.Errorf("%s for SASL %s: %w", fault, login.Name(), kafkago.Error(answer.ErrorCode))
		default:
			if life := answer.SessionLifetimeMs; life > 0 {
				c.expires = began.Add(time.Duration(min(life, math.MaxInt32)) * time.Millisecond / 4 * 3) // early enough for another try
			}
			done, next, err = steps.Next(ctx, answer.AuthBytes)
		}
	}
	if err == nil {
		return nil
	}
	refused()
	return loginError{err}
}
