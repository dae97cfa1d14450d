package console

import (
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/ops"
)

const rowsPerPage = 50

type outboxPage struct {
	ops.OutboxState
	Known  bool
	Rows   []outbox.Failure
	Pager  pager
	Failed int
}

func (v *visit) outbox() error {
	if v.cfg.Outbox == nil {
		return v.needs("outbox", "Outbox")
	}
	p, known := page{Template: "outbox", Title: "Outbox", Section: "outbox", Refresh: steady}, v.desk.OutboxState(v.r.Context())
	s := known.Value
	from, to, pages := v.paged(len(s.Failures), rowsPerPage)
	body := outboxPage{OutboxState: s, Known: noteQuery(v, &p, known), Rows: s.Failures[from:to], Pager: pages, Failed: s.Parked + s.Retrying}
	if s.RelayMissing {
		p.notify(bad, "No relay is running, so nothing is sent. Start one with the outbox's Serve.")
	}
	return v.show(p, body)
}
