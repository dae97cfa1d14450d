package console

import (
	"net/http"
	"time"

	"github.com/holdfast/holdfast/internal/ops"
)

var stages = map[ops.Stage]notice{
	ops.Starting: {calm, "Starting"}, ops.Going: {calm, "Running"}, ops.Finished: {good, "Finished"}, ops.Stopped: {warn, "Stopped"},
	ops.DiesAgain: {bad, "Stopped itself"}, ops.Failed: {bad, "Failed"}, ops.Lost: {warn, "Out of touch"},
}

// runRow is a replay or a purge as a page shows it.
type runRow struct {
	ops.Run
	State      notice
	Noun, Verb string
	Left       int
	Remaining  time.Duration // at its rate
	Took       time.Duration
}

func runRows(runs []ops.Run, wanted func(ops.Run) bool) (rows []runRow) {
	for _, r := range runs {
		if wanted(r) {
			rows = append(rows, newRunRow(r))
		}
	}
	return rows
}

func (v *visit) activeRuns(group string) []runRow {
	runs, _ := v.desk.Runs(v.r.Context())
	return runRows(runs, func(r ops.Run) bool { return r.Active() && r.Group == group })
}

func newRunRow(r ops.Run) runRow {
	row := runRow{Run: r, State: stages[r.Stage], Noun: "Replay", Verb: "replayed", Left: r.Count - r.Done, Took: r.Ended.Sub(r.Started)}
	if r.Purge {
		row.Noun, row.Verb = "Purge", "purged"
	}
	switch {
	case row.State.Text == "": // of a later release
		row.State = notice{calm, string(r.Stage)}
	case r.Stopping && r.Active():
		row.State = notice{warn, "Stopping"}
	case r.Stage == ops.Going && r.Waiting != "":
		row.State = notice{warn, "Waiting"}
	case r.Stage == ops.Going && r.Rate > 0:
		row.Remaining = time.Duration(float64(row.Left) / r.Rate * float64(time.Second))
	}
	return row
}

func (v *visit) noteAlone(p *page, alone error) {
	if alone != nil {
		p.notify(warn, "This replica knows only of its own replays, because it cannot reach the others through the broker: "+v.errorText(alone)+".")
	}
}

func (v *visit) runs() error {
	p := page{Template: "runs", Title: "Replays", Section: "replays", Refresh: steady}
	runs, alone := v.desk.Runs(v.r.Context())
	v.desk.KeepAsking()
	if !v.noteBroker(&p) {
		v.noteAlone(&p, alone)
	}
	return v.show(p, runRows(runs, func(ops.Run) bool { return true }))
}

type runPage struct {
	runRow
	Found bool
	Now   groupRow
}

func (v *visit) run() error {
	id := v.runID()
	if v.bad != nil {
		return v.bad
	}
	p := page{Template: "run", Title: "Replay", Section: "replays", Refresh: steady}
	r, found := v.desk.Run(v.r.Context(), id)
	_, alone := v.desk.Runs(v.r.Context())
	if v.noteAlone(&p, alone); !found {
		p.Status, p.Refresh = http.StatusNotFound, busy
		return v.show(p, runPage{})
	}
	state := v.desk.Group(v.r.Context(), r.Group)
	if p.Known = state.At; r.Active() {
		p.Refresh = busy
	}
	body := runPage{runRow: newRunRow(r), Found: true, Now: v.groupRow(state, v.noteBroker(&p))}
	p.Title = body.Noun + " of " + r.Group
	return v.show(p, body)
}
