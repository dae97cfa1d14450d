package eventlog_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

func story(r eventlog.Record) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s/%d %s", r.Outcome, r.Group, r.Attempt, r.Error))
}

func TestEachVerdictHasARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, calls := &ownStore{}, 0
		r := newRig(t, s, eventlog.Config{}, eventbus.Config{Retry: middleware.RetryPolicy{Retries: new(1)}})
		r.subscribe("mail", "t", func(ctx context.Context, _ *transport.Message) error {
			switch calls++; calls {
			case 1:
				return middleware.Postpone(ctx, errors.New("early"), time.Second)
			case 2:
				return transport.ErrUnavailable
			}
			return errors.New("boom")
		})
		r.subscribe("feed", "t", succeed)
		r.publish(&transport.Message{Topic: "t"})
		time.Sleep(time.Minute)
		check.List(t, "mail", each(list(t, s, eventlog.Query{Group: "mail"}), story),
			"postponed mail/1 early", "released mail/1 broker unavailable", "retried mail/1 boom", "dead-lettered mail/2 boom")
		check.List(t, "feed", each(list(t, s, eventlog.Query{Group: "feed"}), story), "handled feed/1")
		r.written(6)
	})
}

func TestEachPublishAndDropHasARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &ownStore{}
		r := newRig(t, s, eventlog.Config{}, eventbus.Config{})
		err := r.bus.Publish(t.Context(), &transport.Message{ID: "good", Topic: "t"}, nil, &transport.Message{ID: "bad", Topic: "t.*"})
		check.Is(t, err, transport.ErrPermanent)
		r.broker.SetDown(true)
		r.publish(&transport.Message{ID: "held", Topic: "t"})
		time.Sleep(time.Hour)
		all := list(t, s, eventlog.Query{})
		check.List(t, "records", each(all, func(r eventlog.Record) string { return r.ID + " " + string(r.Outcome) }),
			"good published", "bad publish-failed", "held published", "held dropped")
		check.Contains(t, all[1].Error, "wildcard")
		check.Equal(t, "the drop's reason leads "+all[3].Error, strings.HasPrefix(all[3].Error, "expired"), true)
	})
}

func TestAFailedRequestIsRecordedInItsCallersFlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &ownStore{}
		r := newRig(t, s, eventlog.Config{}, eventbus.Config{})
		price := eventbus.NewFunction(eventbus.NewTopic[int]("price"), eventbus.NewTopic[int]("priced"))
		_, err := price.Subscribe(t.Context(), r.bus, func(context.Context, int) (int, error) { return 0, errors.New("sold out") })
		check.OK(t, err)
		r.subscribe("g", "order", func(ctx context.Context, _ *transport.Message) error {
			_, err := price.Request(ctx, r.bus, 1)
			check.Names(t, err, "sold out")
			return nil
		})
		r.publish(&transport.Message{ID: "o", Topic: "order"})
		r.written(4)
		failed := list(t, s, eventlog.Query{CorrelationID: "o", Outcomes: []eventlog.Outcome{eventlog.RequestFailed}})
		check.List(t, "failures", each(failed, func(r eventlog.Record) string { return r.CausationID + " " + r.Error }), "o sold out")
	})
}

func TestARecordShowsTheEventBeforeItsCallerOrHandlerChangedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		s := &ownStore{beforeAppend: func(context.Context) error { <-gate; return nil }}
		r := newRig(t, s, eventlog.Config{}, eventbus.Config{})
		spoil := func(m *transport.Message) { m.Body[5], m.Headers["h"] = '9', "changed" }
		r.subscribe("g", "t", func(_ context.Context, m *transport.Message) error { spoil(m); time.Sleep(time.Second); return nil })
		r.publish(&transport.Message{Topic: "occupies.the.writer"})
		synctest.Wait()
		m := &transport.Message{
			ID: "e", Topic: "t", Key: "k", Source: "web", CorrelationID: "flow", CausationID: "cause",
			ContentType: "application/json", Headers: map[string]string{"h": "v"}, Body: []byte(`{"n":1}`),
		}
		began := time.Now().UTC()
		r.publish(m)
		spoil(m)
		close(gate)
		r.written(3)
		published := eventlog.Record{
			Seq: 2, Time: began, Outcome: eventlog.Published, Service: "shop", ID: "e", Topic: "t", Key: "k", Source: "web", CorrelationID: "flow",
			CausationID: "cause", ContentType: "application/json", Headers: map[string]string{"h": "v"}, Body: `{"n":1}`, BodyBytes: 7,
		}
		handled := published
		handled.Seq, handled.Outcome, handled.Group, handled.Attempt, handled.Took = 3, eventlog.Handled, "g", 1, time.Second
		if got, want := list(t, s, eventlog.Query{ID: "e"}), []eventlog.Record{published, handled}; !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	})
}

func TestTextIsCutAfterRedaction(t *testing.T) {
	s := &ownStore{}
	r := newRig(t, s, eventlog.Config{MaxBody: new(30)}, eventbus.Config{})
	r.subscribe("g", "body", func(context.Context, *transport.Message) error {
		return eventbus.Permanent(errors.New(strings.Repeat(" ", 4090) + "hunter2-hunter2"))
	})
	headers := map[string]string{}
	for i := range 20 {
		headers[fmt.Sprint("h", i)] = strings.Repeat("v", 2000)
	}
	r.publish(&transport.Message{Topic: "body", Body: []byte(`{"pin":"hunter2-hunter2","n":"éééééé"}`)}, &transport.Message{Topic: "headers", Headers: headers})
	r.written(3)
	dead := list(t, s, eventlog.Query{Group: "g"})[0]
	check.Equal(t, "body", fmt.Sprint(dead.Body, " ", dead.Cut), `{"pin":"[redacted]","n":"éé true`)
	check.Equal(t, "error", strings.TrimSpace(dead.Error), "[redac")
	wide := list(t, s, eventlog.Query{Topic: "headers"})[0]
	check.Equal(t, "headers", fmt.Sprint(len(wide.Headers), len(wide.Headers["h0"]), wide.Cut), "7 1024 true")
}

func TestAPlantedPasswordIsNowhereInTheDatabase(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		const password, iban, visible = "correct-horse-battery", "DE02120300000000202051", "ada-lovelace"
		s, k := sqlStore(t, db), key(t, "k", 1)
		r := newRig(t, s, eventlog.Config{Keys: []eventlog.Key{k}}, eventbus.Config{Redact: redact.Policy{Fields: []string{"iban"}}})
		r.subscribe("g", "t", func(_ context.Context, m *transport.Message) error {
			panic(fmt.Sprintf("cannot use %s with %s", m.Body, m.Headers["Authorization"]))
		})
		body := fmt.Sprintf(`{"user":%q,"deep":[{"newPassword":%q}],"IBAN":%q}`, visible, password, iban)
		r.subscribe("h", "t", func(_ context.Context, m *transport.Message) error {
			return eventbus.Permanent(errors.New(string(m.Body)))
		})
		r.publish(
			&transport.Message{ID: "json", Topic: "t", Body: []byte(body)},
			&transport.Message{Topic: "t", Body: []byte("opaque " + password)},
			&transport.Message{Topic: "t", Headers: map[string]string{"Authorization": "Bearer " + password}, ContentType: "a/b; token=" + password},
		)
		check.Eventually(t, "both groups have failed", func() bool { return r.log.Stats().Written >= 9 })
		check.OK(t, r.bus.Close(t.Context()))
		check.OK(t, r.log.Close(t.Context()))

		var stored []byte
		switch db.Dialect {
		case eventlog.PostgreSQL:
			check.OK(t, db.QueryRowContext(t.Context(), `SELECT string_agg(e::text, '') FROM holdfast_events e`).Scan(&stored))
		case eventlog.MySQL:
			const all = `SELECT group_concat(concat_ws('', error, content_type, headers, body, hex(sealed))) FROM holdfast_events`
			conn, err := db.Conn(t.Context())
			check.OK(t, err)
			_, err = conn.ExecContext(t.Context(), `SET group_concat_max_len = 1000000`)
			check.OK(t, errors.Join(err, conn.QueryRowContext(t.Context(), all).Scan(&stored), conn.Close()))
			stored = bytes.ToLower(stored)
		default:
			path, _, _ := strings.Cut(strings.TrimPrefix(db.DSN, "file:"), "?")
			files, err := filepath.Glob(path + "*")
			check.OK(t, err)
			check.List(t, "files", files, path, path+"-shm", path+"-wal")
			for _, file := range files {
				data, err := os.ReadFile(file)
				check.OK(t, err)
				stored = append(stored, data...)
			}
		}
		for text, want := range map[string]bool{visible: true, password: false, iban: false} {
			found := bytes.Contains(stored, []byte(text)) || bytes.Contains(stored, bytes.ToLower([]byte(text))) || bytes.Contains(stored, []byte(hex.EncodeToString([]byte(text))))
			check.Equal(t, text+" is stored", found, want)
		}
		m, err := reader(t, s, k).Original(t.Context(), eventlog.Ref{ID: "json"})
		check.OK(t, err)
		check.Equal(t, "the original", string(m.Body), body)
	})
}
