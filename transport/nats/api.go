package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
)

// These requests go to JetStream directly. The client's own need the right to look the stream up first, and hide some
// of the server's errors.

// call sends request, and reads the answer into result unless that is nil.
func (s *session) call(ctx context.Context, words string, request []byte, result any) error {
	reply, err := ask(ctx, s, words, func(ctx context.Context) (*natsgo.Msg, error) {
		return s.conn.RequestWithContext(ctx, s.api+words, request)
	})
	if err != nil {
		return err
	}
	var answer struct {
		Error *jetstream.APIError `json:"error"`
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case err != nil:
		return err
	case answer.Error != nil:
		return answer.Error
	case result == nil:
		return nil
	}
	return json.Unmarshal(reply.Data, result)
}

// list reads every page of a list of streams or consumers.
func list[T any](ctx context.Context, s *session, words string) (all []T, err error) {
	for {
		var page struct {
			Total     int      `json:"total"`
			Consumers []T      `json:"consumers"`
			Streams   []T      `json:"streams"`
			Missing   []string `json:"missing"`
		}
		if err := s.call(ctx, words, fmt.Appendf(nil, `{"offset":%d}`, len(all)), &page); err != nil {
			return nil, err
		}
		if len(page.Missing) > 0 {
			return nil, event.Unavailable(fmt.Errorf("%q has no leader", page.Missing[0]))
		}
		before := len(all)
		if all = append(append(all, page.Consumers...), page.Streams...); len(all) >= page.Total || len(all) == before {
			return all, nil
		}
	}
}

func (s *session) consumerNames(ctx context.Context, stream string) ([]string, error) {
	return list[string](ctx, s, "CONSUMER.NAMES."+stream)
}

// deleteConsumer is content with one that is not there.
func (s *session) deleteConsumer(ctx context.Context, stream, name string) error {
	err := s.awaitLeader(ctx, func() error { return s.call(ctx, "CONSUMER.DELETE."+stream+"."+name, nil, nil) })
	if err != nil && !isAbsent(err) {
		return fmt.Errorf("delete consumer %q of stream %q: %w", name, stream, err)
	}
	return nil
}

// deleteMessage is content with one that somebody else has deleted.
func (s *session) deleteMessage(ctx context.Context, stream string, sequence uint64) error {
	err := s.call(ctx, deleteMessage+stream, deleteRequest(sequence), nil)
	if failure, answered := errors.AsType[*jetstream.APIError](err); answered &&
		(failure.ErrorCode == codeNoSequence || failure.ErrorCode == codeDeleteFailed && failure.Description == "no message found") {
		return nil
	}
	return err
}

// purge removes the messages that match filter.
func (s *session) purge(ctx context.Context, stream, filter string) error {
	request, err := json.Marshal(jetstream.StreamPurgeRequest{Subject: filter})
	if err != nil {
		return err
	}
	return s.call(ctx, "STREAM.PURGE."+stream, request, nil)
}

// each calls visit with the messages that match filter, oldest first and one at a time.
func (s *session) each(ctx context.Context, stream, filter string, visit func(*jetstream.RawStreamMsg) error) error {
	for from := uint64(1); ; {
		stored, err := s.get(ctx, stream, messageQuery{From: from, NextOn: filter})
		if errors.Is(err, jetstream.ErrMsgNotFound) || isAbsent(err) {
			return nil
		}
		if err == nil {
			err = visit(stored)
		}
		if err != nil {
			return fmt.Errorf("%s in stream %q: %w", filter, stream, err)
		}
		from = stored.Sequence + 1
	}
}

// clear is purge for a stream that may be missing, or have deny_purge.
func (s *session) clear(ctx context.Context, stream, filter string) error {
	if err := s.purge(ctx, stream, filter); err == nil || isAbsent(err) {
		return nil
	}
	return s.each(ctx, stream, filter, func(stored *jetstream.RawStreamMsg) error { return s.deleteMessage(ctx, stream, stored.Sequence) })
}
