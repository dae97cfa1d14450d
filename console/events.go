package console

import (
	"cmp"
	"math"
	"net/http"
	"strconv"

	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

// maxDepth is the depth past which a tree is indented no further, so that a long chain stays readable.
const maxDepth = 12

var outcomeTones = map[eventlog.Outcome]string{
	eventlog.Handled: good, eventlog.Retried: warn, eventlog.Released: warn,
	eventlog.PublishFailed: bad, eventlog.Dropped: bad, eventlog.DeadLettered: bad, eventlog.RequestFailed: bad,
}

type recordRow struct {
	eventlog.Record
	State notice
}

func recordRows(records []eventlog.Record) (rows []recordRow) {
	for _, r := range records {
		rows = append(rows, recordRow{r, notice{cmp.Or(outcomeTones[r.Outcome], calm), string(r.Outcome)}})
	}
	return rows
}

type eventsPage struct {
	ops.Search
	Known         bool
	Rows          []recordRow
	Newest, Older string
}

func (v *visit) events() error {
	if v.cfg.Events == nil {
		return v.needs("events", "Events")
	}
	s := ops.Search{Text: v.text("q"), Failures: v.text("failures") != "", After: eventlog.Position{Time: v.time("before"), Seq: int64(v.number("record", math.MaxInt))}}
	if v.bad != nil {
		return v.bad
	}
	p, known := page{Template: "events", Title: "Events", Section: "events"}, v.desk.Records(v.r.Context(), s)
	body := eventsPage{Search: s, Known: noteQuery(v, &p, known), Rows: recordRows(known.Value[:min(len(known.Value), ops.RecordsPerPage)])}
	if len(known.Value) > ops.RecordsPerPage {
		last := known.Value[ops.RecordsPerPage-1]
		body.Older = v.here("before", exactly(last.Time), "record", strconv.FormatInt(last.Seq, 10))
	}
	if s.After.Seq != 0 {
		body.Newest = v.here("before", "", "record", "")
	}
	catchUp(&p, known)
	return v.show(p, body)
}

// catchUp is for a page that stands still once it is up to date, so that it can be read.
func catchUp[T any](p *page, k ops.Known[T]) {
	if !k.Asked.IsZero() || k.Err != nil {
		p.Refresh = cmp.Or(p.Refresh, steady)
	}
}

type eventPage struct {
	ID    string
	Known bool
	Event *eventlog.Record
	Body  body
	Tree  *branch
	Cut   bool
}

// branch is an event with what it caused.
type branch struct {
	ID, Topic        string
	Indirect, Repeat bool
	Steps            []recordRow
	Caused           []*branch
}

func (v *visit) event() error {
	if v.cfg.Events == nil {
		return v.needs("events", "Events")
	}
	id := v.required("id")
	if v.bad != nil {
		return v.bad
	}
	p, known := page{Template: "event", Title: "Event", Section: "events"}, v.desk.Story(v.r.Context(), id)
	story := known.Value
	body := eventPage{ID: id, Known: noteQuery(v, &p, known), Event: story.Event, Cut: story.Truncated}
	switch {
	case story.Root != nil:
		body.Tree = grow(story.Root, 0)[0]
	case body.Known:
		p.Status = http.StatusNotFound
	}
	if story.Event != nil {
		body.Body = newBody([]byte(story.Event.Body))
	}
	catchUp(&p, known)
	return v.show(p, body)
}

// grow returns n's branch. Past the greatest depth, what n caused follows it.
func grow(n *eventlog.Node, depth int) []*branch {
	b := &branch{ID: n.ID, Indirect: n.Indirect, Repeat: n.Repeat, Steps: recordRows(n.Records)}
	if len(n.Records) > 0 {
		b.Topic = n.Records[0].Topic
	}
	var caused []*branch
	for _, next := range n.Caused {
		caused = append(caused, grow(next, depth+1)...)
	}
	if depth >= maxDepth {
		return append([]*branch{b}, caused...)
	}
	b.Caused = caused
	return []*branch{b}
}
