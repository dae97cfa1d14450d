package eventlog_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func TestTheSchemaIsCheckedAndEveryFieldSurvives(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		cfg := eventlog.SQLConfig{Dialect: db.Dialect, Table: "audit"}
		_, err := eventlog.ProvideSQLStore(t.Context(), db.DB, cfg)
		check.Is(t, err, eventlog.ErrSchema)
		s, err := eventlog.NewSQLStoreOn(db.On, cfg)
		check.OK(t, err)
		db.Do(t, s.Schema()[0])
		check.OK(t, s.Check(t.Context()))
		want := []eventlog.Record{{Seq: 1, Time: noon}, {
			Seq: 2, Time: noon.Add(time.Microsecond), Took: time.Hour, Outcome: eventlog.Retried, Error: "e", Service: "s", Group: "g", Attempt: 3,
			ID: "007", Topic: "t", Key: "k", Source: "src", CorrelationID: "co", CausationID: "ca", ContentType: "ct",
			Headers: map[string]string{"<h>": `"é"`}, Body: "{table} $1 ?", Cut: true, BodyBytes: 9, KeyID: "kid", Sealed: []byte{0, 255},
		}}
		check.OK(t, s.Append(t.Context(), want))
		if got := list(t, s, eventlog.Query{Originals: true}); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
		check.Equal(t, "bytes of originals in a plain listing", len(list(t, s, eventlog.Query{})[1].Sealed), 0)
	})
}

func TestATimeIsTheSameWhateverAMySQLConnectionsZone(t *testing.T) {
	db := sqltest.MySQL(t)
	zoned := sqlStore(t, db.Reopen(t, db.DSN+"?parseTime=true&loc=America%2FLima"))
	check.OK(t, zoned.Append(t.Context(), []eventlog.Record{{Time: noon}}))
	for _, s := range []eventlog.Store{zoned, sqlStore(t, db)} {
		check.Equal(t, "the time", list(t, s, eventlog.Query{Since: noon})[0].Time, noon)
	}
}

func TestEachFilterSelectsTheSameInEveryStore(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		at := func(seconds time.Duration) time.Time {
			return noon.Add(seconds * time.Second).In(time.FixedZone("", 3600))
		}
		records := []eventlog.Record{
			{ID: "b", Time: at(2), Topic: "user.created", Key: "1", Service: "mail", Group: "g", Outcome: eventlog.Handled, CorrelationID: "a", CausationID: "a"},
			{ID: "a", Time: at(1), Topic: "user", Key: "1", Service: "web", Outcome: eventlog.Published},
			{ID: "c", Time: at(3), Topic: "User.x.created", Key: "' OR 1=1 --", Service: "mail", Outcome: eventlog.DeadLettered, CorrelationID: "a", CausationID: "b"},
			{ID: "d", Time: at(3), Topic: `us\er_%`, Outcome: eventlog.Dropped, CorrelationID: "z"},
		}
		for _, s := range []eventlog.Store{sqlStore(t, db), &ownStore{}} {
			check.OK(t, s.Append(t.Context(), records))
			for _, c := range []struct {
				q    eventlog.Query
				want string
			}{
				{eventlog.Query{}, "[a b c d]"},
				{eventlog.Query{NewestFirst: true, Limit: 3}, "[d c b]"},
				{eventlog.Query{ID: "c"}, "[c]"},
				{eventlog.Query{Seq: 2}, "[a]"},
				{eventlog.Query{Key: "1"}, "[a b]"},
				{eventlog.Query{Key: "' OR 1=1 --"}, "[c]"},
				{eventlog.Query{Key: "1", Service: "mail"}, "[b]"},
				{eventlog.Query{Group: "g"}, "[b]"},
				{eventlog.Query{Topic: "user.#"}, "[a b]"},
				{eventlog.Query{Topic: "#.#.user"}, "[a]"},
				{eventlog.Query{Topic: "*.created", NewestFirst: true, Limit: 1}, "[b]"},
				{eventlog.Query{Topic: `us\er_%`}, "[d]"},
				{eventlog.Query{Topic: "%"}, "[]"},
				{eventlog.Query{Outcomes: []eventlog.Outcome{" Dead_Lettered", eventlog.Dropped}}, "[c d]"},
				{eventlog.Query{Since: at(2), Until: at(3)}, "[b]"},
				{eventlog.Query{CorrelationID: "a"}, "[a b c]"},
				{eventlog.Query{CorrelationID: "d"}, "[]"},
				{eventlog.Query{CausationID: "b"}, "[c]"},
				{eventlog.Query{After: eventlog.Position{Time: at(3), Seq: 3}}, "[d]"},
			} {
				check.Equal(t, fmt.Sprintf("%T %+v", s, c.q), fmt.Sprint(ids(list(t, s, c.q))), c.want)
			}
		}
	})
}

func TestPagesNeitherSkipNorRepeatRecordsOfOneInstant(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		s, records := sqlStore(t, db), make([]eventlog.Record, 300)
		for i := range records {
			records[i] = eventlog.Record{ID: fmt.Sprint(i), Time: noon.Add(time.Duration(i/100) * time.Microsecond)}
		}
		check.OK(t, s.Append(t.Context(), records))
		check.List(t, "oldest first", ids(list(t, s, eventlog.Query{})), ids(records)...)
		slices.Reverse(records)
		check.List(t, "newest first", ids(list(t, s, eventlog.Query{NewestFirst: true, Limit: 290})), ids(records[:290])...)
	})
}

type neverPages struct{ *ownStore }

func (s neverPages) Find(ctx context.Context, q eventlog.Query) ([]eventlog.Record, error) {
	return s.ownStore.Find(ctx, eventlog.Query{Limit: q.Limit})
}

func TestABadQueryOrStoreIsNamed(t *testing.T) {
	s := neverPages{&ownStore{}}
	check.OK(t, s.Append(t.Context(), make([]eventlog.Record, 300)))
	for want, q := range map[string]eventlog.Query{
		"whole words": {Topic: "user*"}, "dead-lettered": {Outcomes: []eventlog.Outcome{"dead"}}, "negative": {Limit: -1},
		"before it starts": {Since: noon, Until: noon.Add(-time.Hour)}, "year": {Until: noon.AddDate(9000, 0, 0)}, "out of order": {ID: "x"},
	} {
		var last error
		for _, last = range reader(t, s).Records(t.Context(), q) {
			continue
		}
		check.Names(t, last, want)
	}
}

func TestBinaryAndOversizedTextFailsNoBatch(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		const odd = "a\x00\xffb"
		noise := make([]byte, 20_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		s, k := sqlStore(t, db), key(t, "k", 1)
		r := newRig(t, s, eventlog.Config{Keys: []eventlog.Key{k}}, eventbus.Config{})
		r.subscribe("g", "t", func(context.Context, *transport.Message) error { return eventbus.Permanent(fmt.Errorf("%s", odd)) })
		long := string(noise)
		err := r.bus.Publish(t.Context(),
			&transport.Message{ID: "i\x00d", Topic: "t", Key: odd, Headers: map[string]string{"h\x00": odd}, Body: []byte(`["\u0000"]`)},
			&transport.Message{Topic: "other", Key: long[:1024]},
			&transport.Message{ID: long, Topic: long, Key: long, CorrelationID: long, CausationID: long, ContentType: long, Source: long})
		check.Is(t, err, transport.ErrPermanent)
		r.written(4)
		check.Equal(t, "by the key's bytes", len(list(t, s, eventlog.Query{Key: odd})), 2)
		check.Equal(t, "by the key as shown", len(list(t, s, eventlog.Query{Key: `a\x00\xffb`})), 2)
		check.Equal(t, "by a long key", len(list(t, s, eventlog.Query{Key: long[:1024], Topic: "other"})), 1)
		m, err := reader(t, s, k).Original(t.Context(), eventlog.Ref{ID: "i\x00d"})
		check.OK(t, err)
		check.Equal(t, "the original's key", m.Key, odd)
		check.OK(t, s.Append(t.Context(), []eventlog.Record{{Time: noon, Key: odd, Error: odd}}))
	})
}

func TestPruneKeepsTheNewestAndReusesNoNumber(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		s := sqlStore(t, db)
		prune := func(before time.Time, keep int, want ...string) {
			t.Helper()
			more, err := s.Prune(t.Context(), before, keep)
			check.OK(t, err)
			check.Equal(t, "more", more, false)
			check.List(t, "kept", ids(list(t, s, eventlog.Query{})), want...)
		}
		for i := range 5 {
			check.OK(t, s.Append(t.Context(), []eventlog.Record{{ID: fmt.Sprint(i), Time: noon.Add(time.Duration(i) * time.Hour)}}))
		}
		prune(noon, 5, "0", "1", "2", "3", "4")
		prune(noon.Add(time.Hour), 5, "1", "2", "3", "4")
		prune(noon, 2, "3", "4")
		prune(noon.AddDate(1, 0, 0), 2)
		check.OK(t, s.Append(t.Context(), []eventlog.Record{{Time: noon}}))
		check.Equal(t, "the next number", list(t, s, eventlog.Query{})[0].Seq, 6)
	})
}

func TestABacklogOfOldRecordsIsPrunedInParts(t *testing.T) {
	db := sqltest.Postgres(t)
	s := sqlStore(t, db)
	db.Do(t, `INSERT INTO holdfast_events OVERRIDING SYSTEM VALUE
		SELECT n, '2001-01-01', 0, '', '', '', '', 0, '', '', '', '', '', '', '', '{}', '', false, 0, '', NULL FROM generate_series(1, 20001) n`)
	more, err := s.Prune(t.Context(), noon, 1_000_000)
	check.OK(t, err)
	check.Equal(t, "after one call", fmt.Sprint(more, db.Count(t, "holdfast_events")), "true 10001")
	newRig(t, s, eventlog.Config{}, eventbus.Config{})
	check.Eventually(t, "the writer has pruned the rest", func() bool { return db.Count(t, "holdfast_events") == 0 })
}

func TestServicesShareATable(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		var services sync.WaitGroup
		for _, service := range []string{"a", "b", "c"} {
			s := sqlStore(t, db)
			r := newRig(t, s, eventlog.Config{}, eventbus.Config{Service: service})
			services.Go(func() {
				for range 20 {
					check.Is(t, r.bus.Publish(t.Context(), &transport.Message{Topic: "t"}), nil)
				}
				check.Is(t, r.log.Flush(t.Context()), nil)
			})
		}
		services.Wait()
		check.Equal(t, "all records", db.Count(t, "holdfast_events"), 60)
		check.Equal(t, "b's records", len(list(t, sqlStore(t, db), eventlog.Query{Service: "b"})), 20)
	})
}
