package eventlog_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

type outlet []*transport.Message

func (o *outlet) Publish(_ context.Context, msgs ...*transport.Message) error {
	*o = append(*o, msgs...)
	return nil
}

func resent(t *testing.T, rd *eventlog.Reader, ref eventlog.Ref) *transport.Message {
	t.Helper()
	var sent outlet
	check.OK(t, rd.Resend(t.Context(), &sent, ref))
	check.Equal(t, "events sent", len(sent), 1)
	return sent[0]
}

func refused(t *testing.T, rd *eventlog.Reader, ref eventlog.Ref, want error, parts ...string) {
	t.Helper()
	var sent outlet
	err := rd.Resend(t.Context(), &sent, ref)
	check.Is(t, err, want)
	check.Names(t, err, parts...)
	check.Equal(t, "events sent", len(sent), 0)
}

// logged records the publishing of msgs, and leaves no writer running.
func logged(t *testing.T, s eventlog.Store, cfg eventlog.Config, msgs ...*transport.Message) {
	t.Helper()
	r := newRig(t, s, cfg, eventbus.Config{})
	r.publish(msgs...)
	check.OK(t, r.log.Close(t.Context()))
}

func keyed(keys ...eventlog.Key) eventlog.Config { return eventlog.Config{Keys: keys} }

func TestAResendIsByteIdenticalEvenFromAnotherHandler(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		s, k := sqlStore(t, db), key(t, "k", 1)
		m := &transport.Message{
			ID: "e", Topic: "t", Key: "\xff", Source: "web", Time: noon.Add(1), Version: 4, ContentType: "application/json",
			Headers: map[string]string{"token": "abcdefgh", "empty": ""}, Body: []byte("{ \"password\" : \"hunter2\" }\r\n"),
		}
		logged(t, s, keyed(k), m)
		rd, got := reader(t, s, k), make(chan *transport.Message, 1)
		r := newRig(t, s, keyed(k), eventbus.Config{Service: "repair"})
		r.subscribe("g", "t", func(_ context.Context, m *transport.Message) error { got <- m; return nil })
		r.subscribe("fixer", "fix", func(ctx context.Context, _ *transport.Message) error {
			err := rd.Resend(ctx, r.bus, eventlog.Ref{ID: "e"})
			check.Is(t, err, nil)
			return err
		})
		r.publish(&transport.Message{Topic: "fix"})
		r.written(4)
		for _, again := range []*transport.Message{<-got, resent(t, rd, eventlog.Ref{ID: "e"})} {
			if !reflect.DeepEqual(again, m) {
				t.Errorf("got  %+v\nwant %+v", again, m)
			}
		}
	})
}

func TestTheFirstKeyEncryptsAndEachDecrypts(t *testing.T) {
	s, old, next := &ownStore{}, key(t, "old", 1), key(t, "next", 2)
	logged(t, s, keyed(old), &transport.Message{ID: "1", Topic: "t"})
	logged(t, s, keyed(next, old), &transport.Message{ID: "2", Topic: "t"})
	check.Equal(t, "by the old key", resent(t, reader(t, s, next, old), eventlog.Ref{ID: "1"}).ID, "1")
	check.Equal(t, "by the next key", resent(t, reader(t, s, next), eventlog.Ref{ID: "2"}).ID, "2")
	refused(t, reader(t, s, next), eventlog.Ref{ID: "1"}, eventlog.ErrUnknownKey, `"old"`)
	refused(t, reader(t, s, key(t, "old", 3)), eventlog.Ref{ID: "1"}, eventlog.ErrWrongKey, `"old"`)
}

func TestWithNoOriginalNothingIsSent(t *testing.T) {
	s, k := &ownStore{}, key(t, "k", 1)
	logged(t, s, eventlog.Config{}, &transport.Message{ID: "no keys", Topic: "t", Body: []byte(`{}`)})
	logged(t, s, eventlog.Config{Keys: []eventlog.Key{k}, MaxOriginal: 100}, &transport.Message{ID: "large", Topic: "t", Body: make([]byte, 100)})
	rd := reader(t, s, k)
	refused(t, rd, eventlog.Ref{ID: "no keys"}, eventlog.ErrNoOriginal)
	refused(t, rd, eventlog.Ref{ID: "large"}, eventlog.ErrNoOriginal, "MaxOriginal")
	for _, ref := range []eventlog.Ref{{}, {ID: "never"}, {Seq: 9}, {ID: "large", Seq: 1}} {
		refused(t, rd, ref, eventlog.ErrNotFound)
	}
}

func TestAChangedRecordIsNeverSent(t *testing.T) {
	s, k := &ownStore{}, key(t, "k", 1)
	logged(t, s, keyed(k), &transport.Message{ID: "a", Topic: "t", Body: []byte(`{"n":1}`)}, &transport.Message{ID: "b", Topic: "t", Body: []byte(`{"n":1}`)})
	rd, intact := reader(t, s, k), s.records[0]
	for _, change := range []func(*eventlog.Record){
		func(r *eventlog.Record) { r.Sealed = s.records[1].Sealed },
		func(r *eventlog.Record) { r.Sealed = nil },
		func(r *eventlog.Record) { r.Sealed = r.Sealed[:30] },
		func(r *eventlog.Record) { r.Topic = "u" },
		func(r *eventlog.Record) { r.Body = `{"n":2}` },
		func(r *eventlog.Record) { r.Headers = map[string]string{"h": ""} },
	} {
		s.records[0] = intact
		change(&s.records[0])
		refused(t, rd, eventlog.Ref{ID: "a"}, eventlog.ErrChanged, "record 1")
	}
	for i := range intact.Sealed {
		s.records[0] = intact
		s.records[0].Sealed = bytes.Clone(intact.Sealed)
		s.records[0].Sealed[i] ^= 1
		want := eventlog.ErrChanged
		if i >= 1 && i <= 8 { // these bytes identify the key
			want = eventlog.ErrWrongKey
		}
		refused(t, rd, eventlog.Ref{ID: "a"}, want)
	}
}

func TestAnOriginalInFormatOneStillOpens(t *testing.T) {
	sealed, err := hex.DecodeString("01a2dbff03655fd21000a8adf040fba6b48337c28c60b70aa78fbc7e16e171bd43b73c79773adaae7a1cdb758d" +
		"a5cd87084e7154ff0f62bba17a9efee6464a19f18004a1323df36bc51ad969483ae1c4caea3b572d714891b08828")
	check.OK(t, err)
	s := &ownStore{}
	check.OK(t, s.Append(t.Context(), []eventlog.Record{{
		Time: noon, Outcome: eventlog.Published, Service: "shop", Source: "shop", ID: "e", Topic: "t", Body: "[withheld]", BodyBytes: 2, KeyID: "k",
		Sealed: sealed,
	}}))
	check.Equal(t, "body", string(resent(t, reader(t, s, key(t, "k", 1)), eventlog.Ref{ID: "e"}).Body), "hi")
}

func TestAPlainClientsEventIsResentFromItsHandlingRecord(t *testing.T) {
	s, k := &ownStore{}, key(t, "k", 1)
	r := newRig(t, s, keyed(k), eventbus.Config{})
	handle := r.log.Watch(middleware.Watched{}).Handle(func(_ context.Context, m *transport.Message) error { clear(m.Body); return nil })
	check.OK(t, handle(t.Context(), &transport.Message{ID: "e", Topic: "t", Body: []byte("named")}))
	check.OK(t, handle(t.Context(), &transport.Message{Topic: "t", Body: []byte("nameless")}))
	r.written(2)
	check.Equal(t, "by ID", string(resent(t, reader(t, s, k), eventlog.Ref{ID: "e"}).Body), "named")
	check.Equal(t, "by Seq", string(resent(t, reader(t, s, k), eventlog.Ref{Seq: 2}).Body), "nameless")
}

func TestEventsThatShareAnIDMustBeToldApart(t *testing.T) {
	s, k := &ownStore{}, key(t, "k", 1)
	pin := func(id, pin string) *transport.Message {
		return &transport.Message{ID: id, Topic: "t", Body: []byte(`{"pin":"` + pin + `"}`)}
	}
	logged(t, s, keyed(k), pin("secret", "1111"), pin("secret", "2222"), pin("topic", "1111"))
	logged(t, s, eventlog.Config{}, &transport.Message{ID: "topic", Topic: "other"})
	rd := reader(t, s, k)
	refused(t, rd, eventlog.Ref{ID: "secret"}, eventlog.ErrAmbiguous, "records 1 and 2")
	refused(t, rd, eventlog.Ref{ID: "topic"}, eventlog.ErrAmbiguous, "records 3 and 4")
	check.Equal(t, "the chosen one", string(resent(t, rd, eventlog.Ref{ID: "secret", Seq: 2}).Body), `{"pin":"2222"}`)
}

func TestOfSeveralPublishesTheFirstAcceptedIsResent(t *testing.T) {
	s, k := &ownStore{}, key(t, "k", 1)
	r := newRig(t, s, keyed(k), eventbus.Config{})
	try := func(n string) *transport.Message {
		return &transport.Message{ID: "e", Topic: "t", Headers: map[string]string{"try": n}}
	}
	r.broker.SetDown(true)
	check.Is(t, r.bus.Publish(t.Context(), try("failed")), transport.ErrUnavailable)
	r.written(1)
	check.Equal(t, "with only a failure", resent(t, reader(t, s, k), eventlog.Ref{ID: "e"}).Headers["try"], "failed")
	logged(t, s, keyed(key(t, "theirs", 2)), try("unreadable"))
	logged(t, s, keyed(k), slices.Concat([]*transport.Message{try("accepted")}, slices.Repeat([]*transport.Message{try("later")}, 20))...)
	check.Equal(t, "with successes", resent(t, reader(t, s, k), eventlog.Ref{ID: "e"}).Headers["try"], "accepted")
}

func TestRequestsAndExpiredEventsAreNotResent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, k := &ownStore{}, key(t, "k", 1)
		r := newRig(t, s, keyed(k), eventbus.Config{Lifetime: time.Minute})
		r.subscribe("g", "t", succeed)
		r.publish(&transport.Message{ID: "request", Topic: "t", ReplyTo: "inbox"}, &transport.Message{ID: "brief", Topic: "unhandled"})
		expiry := time.Now().Add(time.Minute)
		r.written(3)
		rd := reader(t, s, k)
		refused(t, rd, eventlog.Ref{ID: "request"}, eventlog.ErrRequest)
		check.Equal(t, "it keeps its expiry", resent(t, rd, eventlog.Ref{ID: "brief"}).ExpiresAt.Equal(expiry), true)
		time.Sleep(time.Minute)
		refused(t, rd, eventlog.Ref{ID: "brief"}, middleware.ErrExpired)
	})
}

func TestAResendDuringAnOutageIsAnErrorAndIsNotHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, k := &ownStore{}, key(t, "k", 1)
		r := newRig(t, s, keyed(k), eventbus.Config{})
		r.publish(&transport.Message{ID: "e", Topic: "t"})
		r.written(1)
		r.broker.SetDown(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		check.Is(t, reader(t, s, k).Resend(ctx, r.bus, eventlog.Ref{ID: "e"}), transport.ErrUnavailable)
	})
}
