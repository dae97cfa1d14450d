package eventlog_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

// draw gives each event's ID and number of records, with ~ for Indirect and ^ for Repeat.
func draw(n *eventlog.Node) string {
	text := fmt.Sprint(n.ID, len(n.Records))
	if n.Indirect {
		text = "~" + text
	}
	if n.Repeat {
		text = "^" + text
	}
	var caused []string
	for _, child := range n.Caused {
		caused = append(caused, draw(child))
	}
	if caused != nil {
		text += "(" + strings.Join(caused, " ") + ")"
	}
	return text
}

func TestATraceIsTheTreeOfWhatHandlersPublished(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		s := sqlStore(t, db)
		r := newRig(t, s, eventlog.Config{}, eventbus.Config{})
		r.subscribe("g", "t", func(ctx context.Context, m *transport.Message) error {
			for _, id := range map[string][]string{"a": {"b", "c"}, "b": {"d"}}[m.ID] {
				if err := r.bus.Publish(ctx, &transport.Message{ID: id, Topic: "t"}); err != nil {
					return err
				}
			}
			return nil
		})
		r.publish(&transport.Message{ID: "a", Topic: "t"}, &transport.Message{ID: "unrelated", Topic: "t"})
		r.written(10)
		want := func(id, tree string) {
			t.Helper()
			trace, err := reader(t, s).Trace(t.Context(), id, 0)
			check.OK(t, err)
			check.Equal(t, "the trace of "+id, draw(trace.Root), tree)
		}
		want("a", "a2(b2(d2) c2)")
		want("b", "b2(d2)")
		db.Do(t, `DELETE FROM holdfast_events WHERE event_id = 'a'`)
		want("a", "a0(b2(d2) c2)")
		db.Do(t, `DELETE FROM holdfast_events WHERE event_id = 'b'`)
		want("a", "a0(c2 ~b0(d2))")
		_, err := reader(t, s).Trace(t.Context(), "nothing", 0)
		check.Is(t, err, eventlog.ErrNotFound)
	})
}

func TestATraceEndsOnCyclesAndAtItsLimit(t *testing.T) {
	for _, c := range []struct {
		records string // each is ID:cause, in the flow of a
		limit   int
		want    string
	}{
		{"a:a", 0, "a1(^a0) false"},
		{"a:b b:a", 0, "a1(b1(^a0)) false"},
		{"a: b:a c:a d:b d:c e:d", 0, "a1(b1(d1(e1)) c1(^d1)) false"},
		{"a: x:y y:x", 0, "a1(~x1(y1(^x0))) false"},
		{"a: z:y y:x", 0, "a1(~x0(y1(z1))) false"},
		{"a: :a :a b:", 0, "a1(1 1 ~b1) false"},
		{"a: b:a d:b c:a", 4, "a1(b1(d1) c1) false"},
		{"a: b:a d:b c:a", 3, "a1(b1 c1) true"},
		{"a: a: a:", 2, "a2 true"},
		{"a: y:x z:w", 2, "a1(~x0(y1)) true"},
	} {
		s := &ownStore{}
		for pair := range strings.FieldsSeq(c.records) {
			id, cause, _ := strings.Cut(pair, ":")
			check.OK(t, s.Append(t.Context(), []eventlog.Record{{Time: noon, ID: id, CausationID: cause, CorrelationID: "a"}}))
		}
		trace, err := reader(t, s).Trace(t.Context(), "a", c.limit)
		check.OK(t, err)
		check.Equal(t, c.records, fmt.Sprint(draw(trace.Root), " ", trace.Truncated), c.want)
	}
}
