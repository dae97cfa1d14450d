package nats

import (
	"context"
	"encoding/json"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// messageQuery picks the last message on a subject, or the next on one from a sequence.
type messageQuery struct {
	LastOn string `json:"last_by_subj,omitempty"`
	NextOn string `json:"next_by_subj,omitempty"`
	From   uint64 `json:"seq,omitempty"`
}

// get asks a stream's leader for a message. On a stream with allow_direct, the client's GetMsg would ask any
// replica, which may be behind.
func (s *session) get(ctx context.Context, stream string, query messageQuery) (*jetstream.RawStreamMsg, error) {
	request, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	words := "STREAM.MSG.GET." + stream
	reply, err := ask(ctx, s, words, func(ctx context.Context) (*natsgo.Msg, error) {
		return s.conn.RequestWithContext(ctx, s.api+words, request)
	})
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message *struct {
			Subject  string    `json:"subject"`
			Sequence uint64    `json:"seq"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
			Time     time.Time `json:"time"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case err != nil:
		return nil, err
	case answer.Error != nil:
		return nil, answer.Error
	case answer.Message == nil:
		return nil, jetstream.ErrInvalidJetStreamResponse
	}
	m := answer.Message
	stored := &jetstream.RawStreamMsg{Subject: m.Subject, Sequence: m.Sequence, Data: m.Data, Time: m.Time}
	if len(m.Header) > 0 {
		stored.Header, _ = natsgo.DecodeHeadersMsg(m.Header) // like a consumer, it gets no headers if they are malformed
	}
	return stored, nil
}
