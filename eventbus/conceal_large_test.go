package eventbus_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// verbatim is a codec for files.
type verbatim struct{}

func (verbatim) ContentType() string                   { return "video/mp4" }
func (verbatim) Marshal(body []byte) ([]byte, error)   { return body, nil }
func (verbatim) Unmarshal(body []byte) ([]byte, error) { return body, nil }

func TestTheErrorOfALargeFileIsKeptUnlessTheFileWasEncrypted(t *testing.T) {
	const failure = "the disk is full"
	file := append(bytes.Repeat([]byte{'-'}, 4<<20), failure...)
	for want, cfg := range map[string]eventbus.Config{failure: {}, "[withheld]": {Payload: encrypting(t)}} {
		t.Run(want, func(t *testing.T) {
			run(t, cfg, func(t *testing.T, r *rig) {
				topic := eventbus.NewTopic[[]byte]("filmed").WithCodec(verbatim{})
				r.join(eventbus.Subscription{}, topic.Route(func(context.Context, []byte) error { return eventbus.Permanent(errors.New(failure)) }))
				emit(r, topic, file)
				check.Equal(t, "the cause", r.deadLetter().Cause, want)
			})
		})
	}
}
