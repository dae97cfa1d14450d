package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/transport"
)

// allowBatches switches fast batches on for the stream of events, where the server has them. Without them all
// works, more slowly, so a failure is only logged.
func (s *session) allowBatches(ctx context.Context, stream jetstream.StreamConfig) {
	s.t.pipelining.batcher.Store(&s.batches)
	if stream.AllowBatchPublish || s.t.batchesRefused.Load() || isOld(s.conn.ConnectedServerVersion()) {
		return
	}
	err := s.switchOnBatches(ctx, stream.Name)
	if err == nil {
		s.batches.allowed.Store(true)
	} else if s.alive() {
		s.t.batchesRefused.Store(errors.Is(classOf(err), transport.ErrPermanent))
		s.t.hub.Notice(fmt.Sprintf("allow_batched cannot be switched on for stream %q, so each event of a key takes a round trip: %v", stream.Name, err))
	}
}

// switchOnBatches sends back the server's own settings, since the client would drop those that it does not know.
func (s *session) switchOnBatches(ctx context.Context, name string) error {
	settings, err := s.streamCall(ctx, "STREAM.INFO."+name, nil)
	if err != nil {
		return err
	}
	settings[allowBatched] = json.RawMessage("true")
	update, err := json.Marshal(settings)
	if err == nil {
		settings, err = s.streamCall(ctx, "STREAM.UPDATE."+name, update)
	}
	if err == nil && settings[allowBatched] == nil {
		err = errors.New("the server ignored the setting")
	}
	return err
}

const allowBatched = "allow_batched"

// streamCall returns the stream's settings from the answer to a request.
func (s *session) streamCall(ctx context.Context, words string, request []byte) (map[string]json.RawMessage, error) {
	return ask(ctx, s, words, func(ctx context.Context) (map[string]json.RawMessage, error) {
		reply, err := s.conn.RequestWithContext(ctx, s.api+words, request)
		if err != nil {
			return nil, err
		}
		var info struct {
			Error  *jetstream.APIError        `json:"error"`
			Config map[string]json.RawMessage `json:"config"`
		}
		switch err := json.Unmarshal(reply.Data, &info); {
		case err != nil:
			return nil, err
		case info.Error != nil:
			return nil, info.Error
		case info.Config == nil:
			return nil, errors.New("the answer has no settings")
		}
		return info.Config, nil
	})
}
