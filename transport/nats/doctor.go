package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/transport"
)

var _ exam.Examiner = admin{}

// scratchBytes has room for all the test events at once.
const scratchBytes = 1 << 20

// examination is one visit of the doctor's.
type examination struct {
	real    *Transport // only its settings are used
	scratch *Transport
	found   exam.Tally

	inUse    bool // the real namespace has its streams
	reserved bool // other streams have been promised nearly all of the account's storage
	began    bool // something may have been made
}

// Examine implements [exam.Examiner].
func (a admin) Examine(managementURL string) (*exam.Exam, error) {
	t := a.t
	if managementURL != "" {
		return nil, errors.New("a management URL is for RabbitMQ only")
	}
	cfg := t.cfg
	cfg.Namespace = exam.ScratchName(cfg.Namespace, "-")
	// The server reserves what a stream may hold, and the real ones may need that room.
	cfg.MaxStreamEvents, cfg.MaxStreamBytes, cfg.MaxDeadLetterBytes = 0, scratchBytes, scratchBytes/4
	scratch, err := New(cfg)
	if err != nil {
		return nil, err
	}
	scratch.cfg.Streams = nil // no test event may reach a stream that others own
	scratch.maxStateBytes = minStateBytes
	scratch.login = t.login // Credentials is never called twice at once
	e := &examination{real: t, scratch: scratch}
	return &exam.Exam{
		Namespace: t.cfg.Namespace, ScratchNamespace: cfg.Namespace, Scratch: scratch,
		Login: e.login, Review: e.review, Explain: e.explain, Remove: e.remove,
	}, nil
}

// connect runs use on a connection that has declared nothing.
func (e *examination) connect(ctx context.Context, use func(*session) error) error {
	s, err := e.scratch.openAny(ctx, (*session).prepare)
	if err != nil {
		return err
	}
	defer s.end(nil)
	return use(s)
}

// login waits for the server's answer to the session's subscription too, without which nothing works.
func (e *examination) login(ctx context.Context) error {
	return e.connect(ctx, func(s *session) error {
		err := s.flush(ctx)
		return cmp.Or(s.conn.LastError(), err)
	})
}

func (e *examination) review(ctx context.Context) []exam.Finding {
	if err := e.connect(ctx, func(s *session) error {
		if err := e.tryRights(ctx, s); err != nil {
			return err
		}
		e.reviewStreams(ctx, s)
		e.reviewJoined(ctx, s)
		return e.tryScratch(ctx, s, e.reviewAccount(ctx, s))
	}); err != nil {
		f := exam.Finding{Check: exam.Scratch, Status: exam.Failed, Detail: err.Error()}
		e.explain(&f, err)
		e.found.Add("", f)
	} else {
		e.began = true
	}
	e.found.Add("", exam.Finding{
		Status: exam.Unchecked,
		Detail: "the server's own settings, such as sync_interval, write_deadline and its limits on connections, and mappings that cover only real subjects",
	})
	return e.found.Findings()
}

// mayPublish sends a message that has no effect: no stream stores it, and the API finds nothing in it to do. The
// server reports a denial before it answers the flush.
func (s *session) mayPublish(ctx context.Context, subject string) (bool, error) {
	if err := s.conn.PublishMsg(&natsgo.Msg{Subject: subject, Header: natsgo.Header{jetstream.ExpectedStreamHeader: {"~"}}}); err != nil {
		return false, err
	}
	if err := s.flush(ctx); err != nil {
		return false, err
	}
	// A server in the domain drops its name from the subject.
	tail := strings.Trim(strconv.Quote(strings.TrimPrefix(subject, s.api)), `"`) + `"`
	err := s.conn.LastError()
	return !errors.Is(err, natsgo.ErrPermissionViolation) || !strings.Contains(err.Error(), tail), nil
}

// tryRights asks for rights in the real namespace, under the name of a group that does not exist.
func (e *examination) tryRights(ctx context.Context, s *session) error {
	n, absent := e.real.names, e.scratch.cfg.Namespace
	for _, prefix := range []string{
		n.events() + ".", n.dead() + ".", n.state() + ".", "$JS.ACK." + n.events() + ".",
		s.api + "CONSUMER.INFO." + n.events() + ".", s.api + "CONSUMER.CREATE." + n.events() + ".", s.api + "CONSUMER.MSG.NEXT." + n.events() + ".",
	} {
		if allowed, err := s.mayPublish(ctx, prefix+absent); err != nil {
			return err
		} else if !allowed {
			e.found.Add(prefix+">", exam.Finding{
				Check: exam.Rights, Status: exam.Failed, Detail: "the account may not publish to all of it",
				Setting: "permissions", Fix: "Allow it.",
			})
		}
	}
	e.found.Pass(exam.Rights, "the account has them for a new group")
	return nil
}

var errNoRoom = errors.New("the account's max_streams leaves no room for three more streams")

// tryScratch returns the reason why the scratch streams must not be made.
func (e *examination) tryScratch(ctx context.Context, s *session, spareStreams int) error {
	streams := e.scratch.streams()
	if spareStreams < len(streams) {
		return errNoRoom
	}
	for _, stream := range streams {
		if err := s.deleteStream(ctx, stream.Name); errors.Is(err, natsgo.ErrPermissionViolation) {
			return fmt.Errorf("the doctor could not delete its streams, so it makes none: %w", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) deleteStream(ctx context.Context, name string) error {
	_, err := ask(ctx, s, "STREAM.DELETE."+name, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.js.DeleteStream(ctx, name) })
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

// remove deletes the scratch streams, and their consumers with them.
func (e *examination) remove(ctx context.Context) (left []string, err error) {
	if !e.began {
		return nil, nil
	}
	var names []string
	for _, stream := range append(e.scratch.streams(), e.scratch.laterStream()) {
		names = append(names, stream.Name)
	}
	err = e.connect(ctx, func(s *session) (failure error) {
		names = slices.DeleteFunc(names, func(name string) bool {
			err := s.deleteStream(ctx, name)
			failure = cmp.Or(failure, err)
			return err == nil
		})
		return failure
	})
	for _, name := range names {
		left = append(left, fmt.Sprintf("stream %q", name))
	}
	return left, err
}

func (e *examination) explain(f *exam.Finding, err error) {
	blame := func(setting, fix string) { f.Setting, f.Fix = setting, strings.TrimSpace(f.Fix+" "+fix) }
	onlyScratch := func(so bool) {
		if so && f.Status == exam.Failed && f.Check != exam.CleanUp {
			f.Status = exam.Unchecked
		}
	}
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	_, lost := errors.AsType[*exam.LostError](err)
	switch {
	case says("handshake_first"):
		blame("handshake_first", "If the server has it, use tls:// and set HandshakeFirst, or add ?handshake_first=true to the URL.")
	case errors.Is(err, natsgo.ErrPermissionViolation) && says("Subscription"):
		blame("permissions", "Allow the account to subscribe to its inboxes. If it has a prefix of its own, set InboxPrefix, or add ?inbox_prefix= to the URL.")
	case errors.Is(err, natsgo.ErrPermissionViolation):
		blame("permissions", "Rights on NATS name whole words, so none for the namespace covers another. To test the paths, use an account that may make and delete any stream.")
		onlyScratch(e.found.Passed(exam.Rights))
	case errors.Is(err, natsgo.ErrMaxSubscriptionsExceeded):
		blame("max_subscriptions", "Raise it. A transport takes up to six, and a group two more.")
	case says("connections exceeded"):
		blame("max_connections", "Raise it. The doctor takes up to four for a moment.")
	case f.Check == exam.Login && isRefusal(err):
		blame("authorization", "Check the password or token. For an NKey seed set NKeyFile or add ?nkey_file= to the URL, and for a .creds file, CredentialsFile or ?credentials_file=.")
	case f.Check == exam.Login:
		blame("listen, tls or handshake_first", "Check the host and port, and whether the server wants TLS (tls://), perhaps before it greets (?handshake_first=true).")
	case errors.Is(err, natsgo.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		blame("jetstream or domain", "Enable JetStream for the server and the account. If it is behind a leaf node, set Domain, or add ?domain= to the URL.")
	case errors.Is(err, errNoRoom), hasCode(err, codeMaxStreams):
		blame("max_streams", "Raise it. A namespace takes three streams, and the doctor three more for a moment.")
		onlyScratch(e.inUse)
	case hasCode(err, jetstream.JSErrCodeMaximumConsumersLimit):
		blame("max_consumers", "Raise it. A group takes one consumer for each partition, and the doctor about ten for a moment.")
		onlyScratch(e.inUse)
	case errors.Is(err, transport.ErrQuota), hasCode(err, codeAccountFull), hasCode(err, codeServerFull), hasCode(err, codeStorageFull):
		blame("max_file or max_file_store", "Make room, or raise the limit of the account or the server.")
		onlyScratch(e.inUse && e.reserved)
	case hasCode(err, codeNotClustered), hasCode(err, codeNoPeers):
		blame("Replicas", "Set no more than there are servers with room.")
	case lost:
		blame("mappings", "Leave Holdfast's subjects out of them.")
	}
}
