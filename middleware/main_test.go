package middleware_test

import (
	"context"
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

func returning(err error) transport.Handler {
	return func(context.Context, *transport.Message) error { return err }
}

// sink is a publisher that keeps what it is given.
type sink struct {
	check.Record[*transport.Message]
}

func (s *sink) Publish(_ context.Context, msgs ...*transport.Message) error {
	for _, m := range msgs {
		s.Add(m.Clone())
	}
	return nil
}
