package console

import (
	"net/http"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/internal/sagas"
)

type sagasPage struct {
	ops.InstanceFilter
	Older           string
	Counted, Listed bool
	Counts          []countRow
	Instances       []saga.Info
	Oldest, Next    string
}

type countRow struct {
	sagas.Count
	Link string
	Ages []ageCell
}

type ageCell struct {
	Label, Link string
	Instances   int
}

func (v *visit) sagas() error {
	if v.cfg.Sagas == nil {
		return v.needs("sagas", "Sagas")
	}
	f := ops.InstanceFilter{Saga: v.text("saga"), Status: saga.Status(v.text("status")), Stage: v.exact("stage"), OlderThan: v.duration("older"), Since: v.time("since")}
	if id := v.text("id"); id != "" && v.bad == nil {
		v.redirect(link("instance", "saga", f.Saga, "id", id))
		return nil
	}
	if v.bad != nil {
		return v.bad
	}
	var counts ops.Known[[]sagas.Count]
	var counting sync.WaitGroup
	counting.Go(func() { counts = v.desk.SagaCounts(v.r.Context()) })
	found := v.desk.Instances(v.r.Context(), f)
	counting.Wait()

	p := page{Template: "sagas", Title: "Sagas", Section: "sagas", Refresh: steady}
	body := sagasPage{InstanceFilter: f, Older: v.text("older"), Instances: found.Value[:min(len(found.Value), ops.InstancesListed)]}
	body.Counted, body.Listed = noteQuery(v, &p, counts), noteQuery(v, &p, found)
	p.Notices = p.Notices[:min(len(p.Notices), 1)]
	for _, c := range counts.Value {
		params := []string{"saga", c.Saga, "status", string(c.Status), "stage", c.Stage}
		row := countRow{Count: c, Link: link("sagas", params...)}
		for i, age := range sagas.Ages {
			row.Ages = append(row.Ages, ageCell{"Over " + span(age), link("sagas", append(params, "older", age.String())...), c.Older[i]})
		}
		body.Counts = append(body.Counts, row)
	}
	if len(found.Value) > ops.InstancesListed {
		if next := found.Value[ops.InstancesListed].Created; next.After(f.Since) {
			body.Next = v.here("since", exactly(next))
		}
	}
	if !f.Since.IsZero() {
		body.Oldest = v.here("since", "")
	}
	return v.show(p, body)
}

// Sagas returns the names of the sagas that have instances.
func (s sagasPage) Sagas() (names []string) {
	for _, c := range s.Counts {
		names = append(names, c.Saga)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

type instancePage struct {
	Saga, ID      string
	Known, HasLog bool
	Instance      *ops.Instance
	State         body
}

func (v *visit) instance() error {
	if v.cfg.Sagas == nil {
		return v.needs("sagas", "Sagas")
	}
	body := instancePage{Saga: v.required("saga"), ID: v.required("id"), HasLog: v.cfg.Events != nil}
	if v.bad != nil {
		return v.bad
	}
	p, known := page{Template: "instance", Title: body.ID, Section: "sagas", Refresh: steady}, v.desk.Instance(v.r.Context(), body.Saga, body.ID)
	if body.Known, body.Instance = noteQuery(v, &p, known), known.Value; known.Value != nil {
		body.State = newBody(known.Value.State)
	} else if body.Known {
		p.Status = http.StatusNotFound
	}
	return v.show(p, body)
}
