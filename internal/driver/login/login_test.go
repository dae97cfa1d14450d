package login_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/driver/login"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func secretOf(t *testing.T, s *login.Source) string {
	t.Helper()
	g, err := s.Get(t.Context())
	check.OK(t, err)
	return g.Secret
}

func TestCredentialsAreKeptUntilTheyAreDueOrRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, down := 0, false
		s := login.New(func(context.Context) (transport.Credentials, error) {
			if down {
				return transport.Credentials{}, errors.New("the vault is sealed")
			}
			calls++
			return transport.Credentials{Secret: strconv.Itoa(calls) + "\r\n", Expires: time.Now().Add(time.Hour)}, nil
		})
		check.List(t, "at first", []string{secretOf(t, s), secretOf(t, s)}, "1", "1")
		time.Sleep(45 * time.Minute)
		g, err := s.Get(t.Context())
		check.OK(t, err)
		check.Equal(t, "when due", g.Secret, "2")
		s.Refused(g)
		check.Equal(t, "when refused", secretOf(t, s), "3")

		down = true
		time.Sleep(59 * time.Minute)
		check.Equal(t, "while no new ones can be had", secretOf(t, s), "3")
		time.Sleep(time.Minute)
		_, err = s.Get(t.Context())
		check.Names(t, err, "the vault is sealed")
	})
}

func TestCredentialsWithNoExpiryAreAskedForEachTime(t *testing.T) {
	calls := 0
	s := login.New(func(context.Context) (transport.Credentials, error) {
		calls++
		return transport.Credentials{Secret: strconv.Itoa(calls)}, nil
	})
	check.List(t, "secrets", []string{secretOf(t, s), secretOf(t, s)}, "1", "2")
}

func TestAFailingFunctionIsNamedWithoutItsSecret(t *testing.T) {
	const secret = "s3cret"
	hang := make(chan struct{})
	defer close(hang)
	for cause, supply := range map[string]func() transport.Credentials{
		"empty":    func() transport.Credentials { return transport.Credentials{Secret: "\n"} },
		"limit":    func() transport.Credentials { return transport.Credentials{Secret: strings.Repeat(secret, 50_000)} },
		"expired":  func() transport.Credentials { return transport.Credentials{Secret: secret, Expires: time.Unix(1, 0)} },
		"panicked": func() transport.Credentials { panic(secret) },
		"canceled": nil,
	} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := login.New(func(context.Context) (transport.Credentials, error) {
			if supply == nil {
				cancel()
				<-hang
			}
			return supply(), nil
		}).Get(ctx)
		cancel()
		check.Names(t, err, cause)
		if c := (transport.Credentials{Secret: secret}); strings.Contains(fmt.Sprintf("%v %+v %#v", err, c, c), secret) {
			t.Errorf("%s: the secret is shown", cause)
		}
	}
}
