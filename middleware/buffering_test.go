package middleware_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestBufferingKeepsEventsForABarePublisher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link, buf, err := middleware.Buffering(buffer.Config{FromStart: true})
		check.OK(t, err)
		var got sink
		back := time.Now().Add(time.Minute)
		p := link(transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
			if time.Now().Before(back) {
				return transport.ErrUnavailable
			}
			return got.Publish(ctx, msgs...)
		}))
		check.OK(t, p.Publish(t.Context(), &transport.Message{Topic: "t"}))
		check.Equal(t, "held", buf.Stats().Held, 1)
		check.OK(t, buf.Close(t.Context()))
		check.Equal(t, "sent", len(got.All()), 1)
	})
}

func TestBufferingRefusesBadSettingsAndASecondChain(t *testing.T) {
	_, _, err := middleware.Buffering(buffer.Config{Size: new(-1)})
	check.Names(t, err, "Size is -1")

	link, buf, err := middleware.Buffering(buffer.Config{})
	check.OK(t, err)
	defer buf.Close(t.Context())
	link(&sink{})
	defer func() { check.Contains(t, fmt.Sprint(recover()), "already part of a chain") }()
	link(&sink{})
}
