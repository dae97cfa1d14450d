package console

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/ops"
)

// change makes one, and sends the visitor to the page that shows its result. It goes on if they leave.
func (v *visit) change() error {
	if !v.cfg.AllowChanges {
		return errReadOnly
	}
	ctx := context.WithoutCancel(v.r.Context())
	do := v.text("do")
	if do != "stop" && time.Since(v.time("shown")) > formLasts {
		return refuse(http.StatusConflict, "Nothing was changed, because the page that confirmed this is out of date. Go back and reload it.")
	}
	switch do {
	case "pause", "resume":
		return v.setPaused(ctx, do)
	case "replay", "purge":
		return v.start(ctx, do)
	case "stop":
		return v.stop(ctx)
	case "retry", "discard":
		return v.repairRows(ctx, do)
	}
	return errNoSuchChange
}

func (v *visit) user() string {
	if v.cfg.User == nil {
		return ""
	}
	return v.cfg.User(v.r)
}

func (v *visit) log(do string, err error, attrs ...slog.Attr) {
	level, text := slog.LevelInfo, "holdfast: a console accepted a change"
	attrs = append([]slog.Attr{slog.String("change", do), slog.String("user", v.user()), slog.String("remote", v.r.RemoteAddr)}, attrs...)
	if err != nil {
		level, text, attrs = slog.LevelWarn, "holdfast: a console could not make a change", append(attrs, slog.String("error", v.errorText(err)))
	}
	v.cfg.Logger.LogAttrs(v.r.Context(), level, text, attrs...)
}

func (v *visit) setPaused(ctx context.Context, do string) error {
	group := v.group()
	if v.bad != nil {
		return v.bad
	}
	err := v.desk.SetPaused(ctx, group, do == "pause")
	if v.log(do, err, slog.String("group", group)); err != nil {
		return fmt.Errorf("could not %s %s: %w", do, group, err)
	}
	v.redirect(link("dead", "group", group))
	return nil
}

var runID = regexp.MustCompile(`^[A-Z2-7]{26,64}$`)

func (v *visit) runID() string {
	id := v.text("run")
	if !runID.MatchString(id) {
		v.reject("%.70q does not name a replay; the link may have been cut short.", id)
	}
	return id
}

func (v *visit) start(ctx context.Context, do string) error {
	s := v.selection()
	v.required("count")
	v.required("through")
	r := ops.Run{ID: v.runID(), Group: s.Group, Purge: do == "purge", What: v.text("what"), By: v.user(), Count: v.number("count", ops.MaxPicked)}
	if !r.Purge {
		var err error
		if r.Rate, err = strconv.ParseFloat(v.text("rate"), 64); err != nil {
			v.reject("The rate is %.40q; it must be a number of events a second, such as 50 or 0.5.", v.text("rate"))
		} else if err := (ops.Care{Rate: r.Rate}).Validate(); err != nil {
			v.reject("%s", sentence(err.Error()))
		}
		r.KeepGoing = v.text("keep-going") != ""
	}
	if v.bad != nil {
		return v.bad
	}
	begun, err := v.desk.Start(ctx, r, s.Selection)
	if begun || err != nil {
		v.log(do, err, slog.String("group", r.Group), slog.String("run", r.ID), slog.Int("count", r.Count), slog.Float64("rate", r.Rate),
			slog.String("cause_id", s.CauseID), slog.String("topic", s.Topic), slog.String("search", v.desk.Viewer.Text(s.Text)),
			slog.String("since", exactly(s.Since)), slog.Time("through", s.Through), slog.String("what", r.What))
	}
	if busy, ok := errors.AsType[*ops.BusyError](err); ok {
		return &refusal{http.StatusConflict, sentence(err.Error()), link("replay", "run", busy.Other.ID), "Show it"}
	} else if err != nil {
		return refuse(http.StatusServiceUnavailable, "Nothing was changed: %s.", v.errorText(err))
	}
	v.redirect(link("replay", "run", r.ID))
	return nil
}

func (v *visit) stop(ctx context.Context) error {
	id := v.runID()
	if v.bad != nil {
		return v.bad
	}
	v.desk.Stop(ctx, id)
	v.log("stop", nil, slog.String("run", id))
	v.redirect(link("replay", "run", id))
	return nil
}

func (v *visit) repairRows(ctx context.Context, do string) error {
	v.required("row")
	seqs := v.rows()
	if v.bad != nil {
		return v.bad
	}
	n, err := v.desk.RepairRows(ctx, seqs, do == "discard")
	if v.log(do, err, slog.Any("rows", seqs), slog.Int("changed", n)); err != nil {
		return fmt.Errorf("only %d of %s were changed: %w", n, counted(len(seqs), "row"), err)
	}
	v.redirect(link("outbox"))
	return nil
}
