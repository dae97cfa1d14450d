package outbox_test

import (
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// backlog is an outbox whose first row, a0, is parked with a thousand of its key behind it.
type backlog struct {
	*rig
	reader outbox.Reader
}

func newBacklog(t *testing.T, db sqltest.DB) backlog {
	r := newRig(t, db)
	r.commit(events("a0")...)
	r.commit(events(numberedIDs("a", 1001)[1:]...)...)
	relay, err := outbox.NewRelay(r.Outbox, r, outbox.RelayConfig{BatchSize: 2})
	check.OK(t, err)
	b := backlog{r, outbox.NewReader(relay)}
	b.park("a0")
	return b
}

func (b backlog) park(id string) {
	b.db.Do(b.t, "UPDATE holdfast_outbox SET state = 'parked', attempts = 1 WHERE event_id = '"+id+"'")
}

func (b backlog) seq(id string) (seq int64) {
	check.OK(b.t, b.db.QueryRow("SELECT seq FROM holdfast_outbox WHERE event_id = '"+id+"'").Scan(&seq))
	return seq
}

// raiseTo reads until the floor has reached a row, and returns it.
func (b backlog) raiseTo(id string) (floor int64) {
	b.t.Helper()
	check.Eventually(b.t, "the floor reaches "+id, func() bool {
		var err error
		_, floor, err = b.reader.Read(b.t.Context(), true)
		check.OK(b.t, err)
		return floor >= b.seq(id)
	})
	return floor
}

func (b backlog) wantRead(want ...string) {
	b.t.Helper()
	ids, _, err := b.reader.Read(b.t.Context(), false)
	check.OK(b.t, err)
	check.List(b.t, "read", ids, want...)
}

func TestReadsSkipTheRowsBehindAParkedOneUntilItIsResolved(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		b := newBacklog(t, db)
		b.commit(events("b1", "a1001")...)
		check.Equal(t, "whether the floor is under the first free row", b.raiseTo("a1000") < b.seq("b1"), true)
		b.wantRead("b1")

		for range 2 {
			check.OK(t, b.Retry(t.Context(), b.seq("a0")))
		}
		b.wantRead("a0", "b1")
		check.OK(t, b.Discard(t.Context(), b.seq("a0")))
		b.wantRead("a1", "a2") // and not a1001, which is over the floor and behind no failed row
	})
}

func TestTheFloorSinksOnlyAsFarAsTheRowThatWasResolved(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		b := newBacklog(t, db)
		b.commit(events("b1", "b2", "a1001")...)
		b.park("b1")
		b.raiseTo("a1001")
		check.OK(t, b.Discard(t.Context(), b.seq("b1")))
		ids, floor, err := b.reader.Read(t.Context(), false)
		check.OK(t, err)
		check.List(t, "read", ids, "b2")
		check.Equal(t, "the floor", floor, b.seq("b1")-1)
	})
}

func TestTheFloorStaysUnderARowThatHasYetToCommit(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		b := newBacklog(t, db)
		b.raiseTo("a1000")
		slow := db.Tx(t)
		check.OK(t, b.In(slow).Publish(t.Context(), events("b1")...))
		b.commit(events("a1001")...)
		for range 3 {
			b.raiseTo("a1000")
		}
		check.OK(t, slow.Commit())
		b.commit(events("b2")...)
		b.wantRead("b1", "b2")
	})
}
