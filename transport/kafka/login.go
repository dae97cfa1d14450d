package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

// loginError is a fault of the credentials or certificates. No other broker would do better.
type loginError struct{ error }

func (e loginError) Unwrap() error { return e.error }

func newLogin(c Config, user *url.Userinfo) (sasl.Mechanism, error) {
	if c.Token != nil || c.SASL == OAuthBearer {
		return newBearer(c, user)
	}
	if user == nil && c.SASL == "" {
		return nil, nil
	}
	password, _ := user.Password()
	if user.Username() == "" || password == "" {
		return nil, errors.New("SASL needs both a user and a password in the URLs")
	}
	algorithm := scram.SHA256
	switch c.SASL {
	case "", Plain:
		return plain.Mechanism{Username: user.Username(), Password: password}, nil
	case ScramSHA256:
	case ScramSHA512:
		algorithm = scram.SHA512
	default:
		return nil, fmt.Errorf("SASL is %q; it must be %q, %q, %q or %q", c.SASL, Plain, ScramSHA256, ScramSHA512, OAuthBearer)
	}
	login, err := scram.Mechanism(algorithm, user.Username(), password)
	if err != nil { // its text quotes the password
		return nil, errors.New("the user or password has a character that SCRAM forbids")
	}
	return login, nil
}

func (c *conn) logIn(ctx context.Context, login sasl.Mechanism) error {
	offer, err := greet[*saslhandshake.Response](ctx, c, &saslhandshake.Request{Mechanism: login.Name()})
	switch {
	case err != nil:
		return fmt.Errorf("begin SASL: %w", err)
	case kafkago.Error(offer.ErrorCode) == kafkago.IllegalSASLState:
		return loginError{fmt.Errorf("a login is set, but the broker has no SASL on this port: %w", kafkago.IllegalSASLState)}
	case offer.ErrorCode != 0:
		return loginError{fmt.Errorf("SASL is %s, and the broker offers %q: %w", login.Name(), offer.Mechanisms, kafkago.Error(offer.ErrorCode))}
	}
	fault := "wrong user name or password"
	tokens, usesToken := login.(*bearer)
	if usesToken {
		fault = "wrong or expired token"
	}
	began := time.Now()
	steps, next, err := login.Start(ctx)
	for done := false; err == nil && !done; {
		answer, lost := greet[*saslauthenticate.Response](ctx, c, &saslauthenticate.Request{AuthBytes: next})
		switch {
		case hungUp(lost): // how some brokers refuse
			return fmt.Errorf("the broker hung up at the login, as for a %s: %w", fault, lost)
		case lost != nil:
			return lost
		case answer.ErrorCode != 0:
			err = fmt.Errorf("%s for SASL %s: %w", fault, login.Name(), kafkago.Error(answer.ErrorCode))
		default:
			if life := answer.SessionLifetimeMs; life > 0 {
				c.expires = renewal(began, time.Duration(min(life, math.MaxInt32))*time.Millisecond)
			}
			done, next, err = steps.Next(ctx, answer.AuthBytes)
		}
	}
	if err == nil {
		return nil
	}
	if usesToken {
		tokens.current.Store(nil)
	}
	return loginError{err}
}

// renewal is when to replace a login or a token, early enough for another try.
func renewal(began time.Time, life time.Duration) time.Time { return began.Add(life / 4 * 3) }
