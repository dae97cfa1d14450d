package nats

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

// waiter is a publish or a request that has no answer yet.
type waiter struct {
	subject string
	orBelow bool                             // the subject may have more words
	finish  func(sequence uint64, err error) // does not block
}

// waiters holds what the calls under way wait for. Each call takes its own out when it returns.
type waiters struct {
	mu   sync.Mutex
	last uint64
	byID map[uint64]waiter
}

func (ws *waiters) add(w waiter) (id uint64) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byID == nil {
		ws.byID = map[uint64]waiter{}
	}
	ws.last++
	ws.byID[ws.last] = w
	return ws.last
}

func (ws *waiters) take(id uint64) (waiter, bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w, ok := ws.byID[id]
	delete(ws.byID, id)
	return w, ok
}

// deny fails all that wait on subject.
func (ws *waiters) deny(subject string, err error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for id, w := range ws.byID {
		if subject == w.subject || w.orBelow && strings.HasPrefix(subject, w.subject+".") {
			delete(ws.byID, id)
			w.finish(0, err)
		}
	}
}

// complaint hears the server's errors. A denied publish gets no reply, so but for this it would look
// like a timeout.
func (s *session) complaint(_ *natsgo.Conn, _ *natsgo.Subscription, err error) {
	_, quoted, isPublish := strings.Cut(err.Error(), "Violation for Publish to ")
	if !isPublish {
		switch {
		case errors.Is(err, natsgo.ErrPermissionViolation):
			s.fail(event.Unavailable(fmt.Errorf("%s will not deliver replies: %w; if the account has an inbox of its own, set InboxPrefix", s.node, err)))
		case errors.Is(err, natsgo.ErrMaxSubscriptionsExceeded):
			s.fail(event.Unavailable(fmt.Errorf("%s will not deliver replies: %w", s.node, err)))
		case isRefusal(err): // the client would report only the EOF that follows
			s.fail(event.Unavailable(fmt.Errorf("%s has ended the login: %w", s.node, err)))
		}
		return // any other error closes the connection, and is reported then
	}
	quoted, _ = strconv.QuotedPrefix(quoted)
	subject, _ := strconv.Unquote(quoted)
	if words, ok := strings.CutPrefix(subject, jetstream.DefaultAPIPrefix); ok {
		subject = s.api + words // a server in the domain drops its name before it checks
	}
	s.waiting.deny(subject, err)
	s.batches.deny(subject, err)
	if strings.HasPrefix(subject, "$JS.ACK.") || strings.HasPrefix(subject, s.api+deleteMessage) {
		s.t.hub.Problem(classify(err)) // nobody waits for these
	}
}

// answer is what JetStream says to a publish.
type answer struct {
	Error    *jetstream.APIError `json:"error"`
	Sequence uint64              `json:"seq"`
	Stream   string              `json:"stream"`

	// These come only for a fast batch.
	Type     string `json:"type"`
	Expected uint64 `json:"last_seq"`
	Batch    string `json:"batch"`
	Count    uint64 `json:"count"`
}

// confirmed hears JetStream's answer to a publish.
func (s *session) confirmed(reply *natsgo.Msg) {
	if strings.HasSuffix(reply.Subject, batchSuffix) {
		s.batchAnswered(reply)
	} else if sequence, ok := plainConfirm(reply.Data); ok {
		s.answered(reply, sequence, nil)
	} else if a, failure := s.readAnswer(reply); failure != nil || a.Stream != "" {
		s.answered(reply, a.Sequence, failure)
	}
}

// readAnswer returns nothing at all for the reply of a plain subscriber, after which the stream has yet to answer.
func (s *session) readAnswer(reply *natsgo.Msg) (a answer, failure error) {
	switch err := json.Unmarshal(reply.Data, &a); {
	case reply.Header.Get(statusHeader) == statusNoResponders:
		pace.Signal(s.doubt)
		failure = event.NotSent(jetstream.ErrNoStreamResponse)
	case a.Error != nil:
		failure = fmt.Errorf("stream %q: %w", cmp.Or(a.Stream, s.t.names.events()), a.Error)
		if errors.Is(classOf(failure), transport.ErrQuota) {
			failure = event.NotSent(failure)
		}
	case err != nil:
		return answer{}, nil
	}
	return a, failure
}

// plainConfirm reads {"stream":"NAME","seq":N} without reflection, which costs a sixth of a publish.
func plainConfirm(answer []byte) (sequence uint64, ok bool) {
	rest, begins := bytes.CutPrefix(answer, []byte(`{"stream":"`))
	name, rest, _ := bytes.Cut(rest, []byte(`"`))
	rest, goesOn := bytes.CutPrefix(rest, []byte(`,"seq":`))
	digits, ends := bytes.CutSuffix(rest, []byte("}"))
	escaped := bytes.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '\\' })
	if !begins || len(name) == 0 || escaped || !goesOn || !ends || bytes.HasPrefix(digits, []byte("0")) {
		return 0, false
	}
	sequence, err := strconv.ParseUint(string(digits), 10, 64)
	return sequence, err == nil
}

func (s *session) answered(reply *natsgo.Msg, sequence uint64, failure error) {
	id, _ := strconv.ParseUint(strings.TrimPrefix(reply.Subject, s.inbox), 10, 64)
	if w, ok := s.waiting.take(id); ok {
		w.finish(sequence, failure)
	}
}
