package console

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/ops"
)

const groupsPerPage = 100

var conditions = map[ops.Condition]notice{
	ops.Stuck: {bad, "Stuck"}, ops.BreakerOpen: {bad, "Breaker open"}, ops.Failing: {bad, "Failing"}, ops.Abandoned: {bad, "No members"},
	ops.Unknown: {calm, "Not counted"}, ops.HasDead: {warn, "Dead letters"}, ops.Behind: {warn, "Behind"}, ops.Paused: {calm, "Paused"},
	ops.Idle: {calm, "Idle"}, ops.Fine: {good, "Running"},
}

// groupRow is a group as a page shows it.
type groupRow struct {
	ops.GroupState
	State      notice
	AlsoPaused bool
	Problem    string
	CanPause   bool

	Waited                    time.Duration // by the backlog's oldest event
	BacklogGrowth, DeadGrowth int64
	BacklogLine, DeadLine     string // the points of sparklines
}

func (v *visit) groupRow(g ops.GroupState, brokerAway bool) groupRow {
	row := groupRow{GroupState: g, State: conditions[g.Condition()], Problem: g.Local.Reason, CanPause: v.cfg.AllowChanges && v.desk.CanPause() && !g.At.IsZero()}
	if row.AlsoPaused = g.Paused && g.Condition() != ops.Paused; g.Err != nil && !brokerAway {
		row.Problem = "It cannot be counted: " + v.errorText(g.Err) + "."
		if !g.At.IsZero() {
			row.Problem += " These counts are from " + ago(g.At) + "."
		}
	}
	if !g.Oldest.IsZero() {
		row.Waited = max(g.At.Sub(g.Oldest), 0).Truncate(time.Second)
	}
	row.BacklogGrowth, row.DeadGrowth = g.Growth()
	row.BacklogLine = sparkline(g.Trend, func(s ops.Sample) int64 { return s.Backlog })
	row.DeadLine = sparkline(g.Trend, func(s ops.Sample) int64 { return s.Dead })
	return row
}

// sparkline draws from zero, in a box of 80 by 20.
func sparkline(trend []ops.Sample, value func(ops.Sample) int64) string {
	if len(trend) == 0 {
		return ""
	}
	top := int64(5) // so that one event is no mountain
	for _, s := range trend {
		top = max(top, value(s))
	}
	height := func(s ops.Sample) float64 { return 19 - 17*float64(value(s))/float64(top) }
	first, last := trend[0], trend[len(trend)-1]
	points := []string{fmt.Sprintf("0,%.1f", height(first))}
	for _, s := range trend[1:max(len(trend)-1, 1)] {
		points = append(points, fmt.Sprintf("%.1f,%.1f", 80*float64(s.At.Sub(first.At))/float64(max(last.At.Sub(first.At), 1)), height(s)))
	}
	return strings.Join(append(points, fmt.Sprintf("80,%.1f", height(last))), " ")
}

type overviewPage struct {
	OnlyDead bool // it is the first page of dead letters, and lists the groups that have some
	Search   string
	Listed   bool
	Caveat   string

	Groups, Troubled, Uncounted int
	Backlog, Dead               int64

	Rows  []groupRow
	Pager pager
	Runs  []runRow
}

func (v *visit) overview() error { return v.groups(page{Title: "Overview"}, false) }

func (v *visit) groups(p page, onlyDead bool) error {
	var runs []ops.Run
	ready := make(chan struct{})
	go func() { defer close(ready); runs, _ = v.desk.Runs(v.r.Context()) }()
	known := v.desk.Overview(v.r.Context())
	<-ready
	body := overviewPage{OnlyDead: onlyDead, Search: v.text("q"), Listed: !known.Listed.IsZero(), Caveat: v.desk.Viewer.Text(known.Caveat), Groups: len(known.Groups)}
	for _, g := range known.Groups {
		body.Backlog, body.Dead = body.Backlog+g.Backlog, body.Dead+g.Dead
		switch tone := conditions[g.Condition()].Tone; {
		case g.At.IsZero():
			body.Uncounted++
		case tone == bad || tone == warn:
			body.Troubled++
		}
		p.goesBy(g.At)
	}
	if p.Template, p.Refresh = "overview", steady; len(known.Groups) == 0 {
		p.Known = known.Listed
	}
	away := v.noteBroker(&p)
	if !away && (!body.Listed || body.Uncounted > 0) {
		p.Refresh = busy
	}
	matching := slices.DeleteFunc(known.Groups, func(g ops.GroupState) bool { return !g.Mentions(body.Search) || onlyDead && g.Dead == 0 })
	from, to, pages := v.paged(len(matching), groupsPerPage)
	for _, g := range matching[from:to] {
		body.Rows = append(body.Rows, v.groupRow(g, away))
	}
	body.Pager, body.Runs = pages, runRows(runs, ops.Run.Active)
	return v.show(p, body)
}
