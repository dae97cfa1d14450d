package console

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

const (
	lettersPerPage, causesShown, mostCausesShown = 50, 8, 500
	maxTicked                                    = 2 * lettersPerPage
)

// selection is the dead letters that a request picks.
type selection struct {
	ops.Selection
	Group  string
	Within string // as it was given
}

func (v *visit) group() string {
	name := strings.TrimSpace(v.required("group"))
	if err := (transport.Subscription{Group: name, Topics: []string{"#"}, Prefetch: 1}).Validate(); err != nil {
		v.reject("%s", sentence(strings.TrimPrefix(err.Error(), "refused: ")))
	}
	return name
}

func (v *visit) selection() selection {
	s := selection{Group: v.group(), Within: v.text("within"), Selection: ops.Selection{
		CauseID: v.text("cause"), Topic: v.text("topic"), Text: v.text("q"), Since: v.time("since"), Through: v.time("through"),
	}}
	if within := v.duration("within"); within > 0 {
		s.Since = time.Now().Add(-within)
	}
	if s.Topic != "" {
		if err := transport.ValidatePattern(s.Topic); err != nil {
			v.reject("The topic must be one such as order.placed, or a pattern such as order.*: %s.", strings.TrimPrefix(err.Error(), "refused: "))
		}
	}
	ticked := v.r.Form["letter"]
	if len(ticked) > maxTicked {
		v.reject("%d dead letters are selected; the limit is %d.", len(ticked), maxTicked)
		return s
	}
	for _, text := range ticked {
		f, err := ops.ParseFingerprint(text)
		if err != nil {
			v.reject("%s", sentence(err.Error()))
		}
		s.Letters = append(s.Letters, f)
	}
	return s
}

func (s selection) Filtered() bool {
	return s.CauseID != "" || s.Topic != "" || s.Text != "" || !s.Since.IsZero() || !s.Through.IsZero() || len(s.Letters) > 0
}

// scanState is a line about the snapshot of a page.
type scanState struct {
	ops.DeadLetters
	Of      int64 // about how many the scan has to read
	Waiting bool
}

// snapshot returns what is known of a group's dead letters, and notes its age and its troubles on a page.
func (v *visit) snapshot(p *page, group string) (scanState, ops.GroupState, error) {
	known, state := v.desk.DeadLetters(v.r.Context(), group, false)
	if err := missing(state); err != nil {
		return scanState{}, state, err
	}
	s := scanState{DeadLetters: known, Of: max(state.Dead, int64(known.Read)), Waiting: known.Scanning && time.Since(known.Moved) > ops.Silence}
	if p.Refresh = steady; known.Snapshot != nil {
		p.Known = known.At
	}
	away := v.noteBroker(p)
	switch {
	case known.Err != nil && !away:
		p.notify(bad, "The dead letters cannot be read: "+v.errorText(known.Err)+asOf(p.Known))
	case known.Cut != nil:
		p.notify(warn, fmt.Sprintf("The scan read only the oldest %s, because %v.", counted(known.Total, "dead letter"), known.Cut))
	}
	if known.Snapshot != nil && known.Unsearched {
		p.notify(calm, "Some bodies cannot be opened here. Their causes hide what their service hid, and may quote other fields that this console is to hide.")
	}
	if known.Scanning && !away {
		p.Refresh = busy
	}
	return s, state, nil
}

type deadPage struct {
	selection
	State groupRow
	Scan  scanState
	Runs  []runRow // that are under way
	Again string   // the address that starts a scan

	Causes     []causeRow
	MoreCauses int
	AllCauses  string // the address that shows them
	Others     ops.Cause

	Found   ops.Found
	Pager   pager
	Periods [][2]string
}

type causeRow struct {
	ops.Cause
	Of int
}

// Confirm returns the address that asks whether to act on all that the page's filters pick.
func (d deadPage) Confirm(action string) string {
	return link("confirm", "do", action, "group", d.Group, "cause", d.CauseID, "topic", d.Topic, "q", d.Text, "since", exactly(d.Since), "through", exactly(d.Through))
}

func exactly(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

func (v *visit) deadLetters() error {
	p := page{Template: "dead", Title: "Dead letters", Section: "dead"}
	if v.text("group") == "" {
		return v.groups(p, true)
	}
	body := deadPage{selection: v.selection(), Again: "./scan" + query(v.r.URL.Query()), Periods: [][2]string{{"", "Any time"}, {"15m", "Last 15 minutes"}, {"1h", "Last hour"}, {"24h", "Last day"}, {"7d", "Last week"}}}
	if body.Letters = nil; v.bad != nil {
		return v.bad
	}
	if !slices.ContainsFunc(body.Periods, func(p [2]string) bool { return p[0] == body.Within }) {
		body.Periods = append(body.Periods, [2]string{body.Within, "Last " + body.Within})
	}
	scan, state, err := v.snapshot(&p, body.Group)
	if err != nil {
		return err
	}
	p.Title, body.Scan, body.State = body.Group, scan, v.groupRow(state, v.desk.BrokerTrouble() != nil)
	if body.Runs = v.activeRuns(body.Group); scan.Snapshot == nil {
		return v.show(p, body)
	}

	causes, others := scan.Causes()
	shown := causesShown
	if v.text("causes") != "" {
		shown = mostCausesShown
	} else {
		body.AllCauses = v.here("causes", "all")
	}
	for i, c := range causes {
		if i < shown || c.ID == body.CauseID {
			body.Causes = append(body.Causes, causeRow{c, scan.Total})
		}
	}
	body.MoreCauses, body.Others = len(causes)-len(body.Causes), others

	skip := (max(v.number("page", maxPage), 1) - 1) * lettersPerPage
	body.Found = scan.Find(body.Selection, skip, lettersPerPage)
	from, _, pages := v.paged(body.Found.Listed, lettersPerPage)
	if body.Pager = pages; from != skip {
		body.Found = scan.Find(body.Selection, from, lettersPerPage)
	}
	return v.show(p, body)
}

// scan changes nothing, but is a POST so that no crawler or reload sets the broker to work.
func (v *visit) scan() error {
	group := v.group()
	if v.bad != nil {
		return v.bad
	}
	v.desk.DeadLetters(v.r.Context(), group, true)
	v.redirect("./dead" + query(v.r.URL.Query()))
	return nil
}

type letterPage struct {
	Group        string
	Scan         scanState
	Row          ops.Row
	Found, Whole bool
	Partial      bool // it may be among those that the snapshot does not list
	Body         body
	Withheld     bool
	Packing      string
	HasLog       bool
}

func (v *visit) letter() error {
	v.required("letter")
	s := v.selection()
	if v.bad != nil {
		return v.bad
	}
	p, f := page{Template: "letter", Title: "Dead letter", Section: "dead"}, s.Letters[0]
	scan, _, err := v.snapshot(&p, s.Group)
	if err != nil {
		return err
	}
	l := letterPage{Group: s.Group, Scan: scan, HasLog: v.cfg.Events != nil}
	if scan.Snapshot != nil {
		l.Row, l.Found, l.Whole = scan.Letter(f)
	}
	switch {
	case l.Whole:
		l.Body, l.Packing, p.Refresh = newBody(l.Row.Message.Body), l.Row.Message.Headers[packing.StepsHeader], 0
		l.Withheld = l.Body.Text == redact.Withheld
	case scan.Snapshot == nil:
	case scan.At.Before(v.desk.Fetch(s.Group, f)) || l.Found: // another replica may have seen it since
		p.Refresh = busy
	default:
		p.Status, l.Partial = http.StatusNotFound, scan.Cut != nil || scan.Scanning && scan.First || scan.Listed() < scan.Total
	}
	return v.show(p, l)
}
