package console

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/transport"
)

const (
	previewed   = 10
	defaultRate = 50

	// A form that is sent after this long is refused, since what it showed is out of date.
	formLasts = 15 * time.Minute

	// skew is how far ahead a member's clock may be.
	skew = time.Minute
)

var errReadOnly = refuse(http.StatusForbidden, "This console is read-only. Set Config.AllowChanges, or start it with --allow-changes.")

// confirmPage shows what a change will touch. Its form has all that the change needs, so any replica can take it.
type confirmPage struct {
	Do, Group string
	Action    string // empty if there is nothing to confirm
	Hidden    [][2]string
	Cancel    string

	State groupRow // of a group that is to be paused, resumed or replayed to

	Scan  scanState
	What  string
	Found ops.Found
	Rate  int
	Runs  []runRow // that are in the way

	Rows  []outbox.Failure
	Count int
}

func (v *visit) confirm() error {
	if !v.cfg.AllowChanges {
		return errReadOnly
	}
	p, c := page{Template: "confirm", Title: "Confirm"}, confirmPage{Do: v.text("do")}
	var err error
	switch c.Do {
	case "pause", "resume":
		err = v.confirmPause(&p, &c)
	case "replay", "purge":
		err = v.confirmRun(&p, &c)
	case "retry", "discard":
		err = v.confirmRows(&p, &c)
	default:
		err = errNoSuchChange
	}
	if err != nil {
		return err
	}
	if c.Action != "" {
		c.Action += "&shown=" + exactly(time.Now().Truncate(time.Second))
	}
	return v.show(p, c)
}

var errNoSuchChange = refuse(http.StatusBadRequest, "The address names no change that the console can make; the link may have been cut short.")

func (v *visit) confirmPause(p *page, c *confirmPage) error {
	if c.Group = v.group(); v.bad != nil {
		return v.bad
	}
	state := v.desk.Group(v.r.Context(), c.Group)
	if err := missing(state); err != nil {
		return err
	}
	p.Known = state.At
	c.State, c.Cancel, c.Action = v.groupRow(state, v.noteBroker(p)), link(""), link("change", "do", c.Do, "group", c.Group)
	return nil
}

func (v *visit) confirmRun(p *page, c *confirmPage) (err error) {
	s := v.selection()
	if v.text("ticked") != "" && len(s.Letters) == 0 {
		v.reject("No dead letter is selected. Go back, and tick those that you mean.")
	}
	if v.bad != nil {
		return v.bad
	}
	var state ops.GroupState
	if c.Scan, state, err = v.snapshot(p, s.Group); err != nil {
		return err
	}
	p.Section, c.Group, c.Rate, c.Cancel = "dead", s.Group, defaultRate, link("dead", "group", s.Group, "cause", s.CauseID)
	if c.State = v.groupRow(state, true); c.Scan.Snapshot == nil {
		return nil
	}
	c.Found = c.Scan.Find(s.Selection, 0, previewed)
	c.Found.Causes = c.Found.Causes[:min(len(c.Found.Causes), previewed)]
	if incomplete := len(s.Letters) == 0 || c.Found.Count < len(s.Letters); incomplete && (c.Scan.First || c.Scan.Repaired && c.Scan.Scanning) || c.Found.Count == 0 {
		return nil
	}
	p.Refresh, c.Count, c.What = 0, c.Found.Count, s.describe(c.Found)
	if c.Runs = v.activeRuns(s.Group); len(c.Runs) > 0 {
		p.Refresh = busy
		return nil
	}
	if c.Scan.Outdated {
		p.notify(warn, "Dead letters have come or gone since this page's scan, so fewer of these may be left.")
	}
	// A dead letter that comes later is newer than this, and so is left alone. So is the next death of one that is replayed. Those
	// that another program has put there may have no time, or any.
	through := c.Found.Newest
	if through.IsZero() {
		through = time.Unix(0, 0)
	} else if latest := time.Now().Add(skew); through.After(latest) {
		through = latest
	}
	c.Action = link("change", "do", c.Do, "group", s.Group, "cause", s.CauseID, "topic", s.Topic, "q", s.Text, "since", exactly(s.Since),
		"through", exactly(through), "count", strconv.Itoa(c.Count), "run", rand.Text(), "what", ops.Shorten(c.What, 400))
	for _, f := range s.Letters {
		c.Hidden = append(c.Hidden, [2]string{"letter", f.String()})
	}
	return nil
}

func (s selection) describe(found ops.Found) string {
	var parts []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	var ids []string
	for _, row := range found.Rows[:min(len(found.Rows), 3)] {
		ids = append(ids, ops.Shorten(row.Message.ID, 60))
	}
	if len(ids) < found.Count {
		ids = append(ids, "…")
	}
	add(len(s.Letters) > 0, "that were selected (%s)", strings.Join(ids, ", "))
	if s.CauseID != "" && len(found.Rows) > 0 {
		add(true, "with the cause “%s”", found.Rows[0].Pattern)
	}
	add(s.CauseID != "" && len(found.Rows) == 0, "with the cause %s", s.CauseID)
	add(s.Topic != "", "of the topic %s", s.Topic)
	add(s.Text != "", "that mention “%s”", s.Text)
	add(!s.Since.IsZero(), "since %s", s.Since.UTC().Format(time.DateTime+" UTC"))
	add(!s.Through.IsZero(), "until %s", s.Through.UTC().Format(time.DateTime+" UTC"))
	if len(parts) == 0 {
		return "All dead letters"
	}
	return "Those " + strings.Join(parts, ", ")
}

func (v *visit) confirmRows(p *page, c *confirmPage) error {
	seqs := v.rows()
	all := v.text("all") != ""
	if len(seqs) == 0 && !all {
		v.reject("No row is selected. Go back, and tick those that you mean.")
	}
	if v.bad != nil {
		return v.bad
	}
	known := v.desk.OutboxState(v.r.Context())
	if p.Section, c.Cancel = "outbox", link("outbox"); !noteQuery(v, p, known) {
		catchUp(p, known)
		return nil
	}
	for _, f := range known.Value.Failures {
		if all || slices.Contains(seqs, f.Seq) {
			c.Hidden = append(c.Hidden, [2]string{"row", strconv.FormatInt(f.Seq, 10)})
			if c.Count++; len(c.Rows) < rowsPerPage {
				c.Rows = append(c.Rows, f)
			}
		}
	}
	if c.Count > 0 {
		c.Action = link("change", "do", c.Do)
	}
	return nil
}

// rows returns the outbox's rows that a request names.
func (v *visit) rows() (seqs []int64) {
	texts := v.r.Form["row"]
	switch {
	case v.cfg.Outbox == nil:
		v.reject("This console has no outbox.")
	case len(texts) > ops.FailuresListed:
		v.reject("%d rows are selected; the limit is %d.", len(texts), ops.FailuresListed)
		return nil
	}
	for _, text := range texts {
		seq, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			v.reject("%.40q is not the number of a row.", text)
		}
		seqs = append(seqs, seq)
	}
	return seqs
}

func missing(state ops.GroupState) error {
	if errors.Is(state.Err, transport.ErrNoGroup) {
		return refuse(http.StatusNotFound, "The broker has no group %q. Check its name, and the console's namespace.", state.Name)
	}
	return nil
}
