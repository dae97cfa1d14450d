package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

const (
	// grace is how long a call may go on after an interruption. One that was abandoned could make its queue
	// after the clean-up had looked for it.
	grace = 3 * time.Second

	// minCleanUp is the least patience that the clean-up has, however short the Timeout.
	minCleanUp = 20 * time.Second

	maxRemarks = 10
)

// visit is one examination. Only Run's goroutine adds findings.
type visit struct {
	*exam.Exam
	timeout  time.Duration
	findings []exam.Finding

	mu      sync.Mutex
	remarks []string // what the scratch transport told its observer
}

// outcome is how a check came out. With an error it has failed, unless it has a status.
type outcome struct {
	check, detail string
	status        exam.Status
	err           error
}

func (v *visit) examine(ctx context.Context) {
	if !v.login(ctx) {
		_ = v.Scratch.Close(ctx) // it was never used
		v.skip("there is no connection", slices.Concat([]string{exam.Rights, exam.Settings}, pathNames)...)
		return
	}
	defer v.cleanUp(context.WithoutCancel(ctx))
	_ = v.call(ctx, func(ctx context.Context) error {
		v.findings = append(v.findings, v.Review(ctx)...)
		return nil
	})
	v.Scratch.Observe(transport.Observer{
		Notice:  v.remark,
		Problem: func(err error) { v.remark(err.Error()) },
		Status: func(s transport.Status) {
			if s.Err != nil { // the calls that an outage cuts short may not know its cause
				v.remark(s.Err.Error())
			}
		},
	})

	// The link is measured while nothing else uses it.
	first := v.group(exam.Publish)
	barred := slices.ContainsFunc(v.findings, func(f exam.Finding) bool { return f.Check == exam.Scratch })
	if barred || !v.record(ctx, first.enter(ctx)) {
		v.skip("the scratch namespace cannot be used", pathNames...)
		return
	}
	v.record(ctx, first.link(ctx))
	paths := []func(context.Context) []outcome{
		first.deliver, v.group(exam.Backlog).backlog, v.group(exam.Redelivery).redeliver, v.group(exam.Retry).retry,
		v.group(exam.DeadLetter).buryAndReplay, v.group(exam.Delay).delay, v.group(exam.Order).order,
	}
	outcomes := make([][]outcome, len(paths))
	var running sync.WaitGroup
	for i, path := range paths {
		running.Go(func() { outcomes[i] = path(ctx) })
	}
	running.Wait()
	for _, o := range slices.Concat(outcomes...) {
		v.record(ctx, o)
	}
}

func (v *visit) login(ctx context.Context) bool {
	limited, cancel := progress.WithTimeout(ctx, v.timeout)
	defer cancel()
	return v.record(ctx, outcome{check: exam.Login, detail: "the broker accepts it", err: v.Login(limited)})
}

// call runs one call to the broker.
func (v *visit) call(ctx context.Context, do func(context.Context) error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	limited, cancel := progress.WithTimeout(context.WithoutCancel(ctx), v.timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { pace.Sleep(limited, grace); cancel() })()
	return do(limited)
}

// record adds a finding, and reports whether the check had no error.
func (v *visit) record(ctx context.Context, o outcome) bool {
	f := exam.Finding{Check: o.check, Status: o.status, Detail: o.detail}
	switch {
	case o.err == nil && o.status == "":
		f.Status = exam.OK
	case o.err == nil:
	case ctx.Err() != nil:
		f.Status, f.Detail = exam.Unchecked, "the examination was interrupted"
	case errors.Is(o.err, transport.ErrUnsupported):
		f.Status, f.Detail = exam.Unsupported, o.err.Error()
	default:
		if o.status == "" {
			f.Status, f.Detail = exam.Failed, o.err.Error()
		}
		if v.Explain != nil {
			v.Explain(&f, o.err)
		}
	}
	v.findings = append(v.findings, f)
	return o.err == nil
}

func (v *visit) skip(reason string, checks ...string) {
	for _, check := range checks {
		v.findings = append(v.findings, exam.Finding{Check: check, Status: exam.Unchecked, Detail: reason})
	}
}

func (v *visit) remark(text string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.remarks) < maxRemarks && !slices.Contains(v.remarks, text) {
		v.remarks = append(v.remarks, text)
	}
}

func (v *visit) cleanUp(ctx context.Context) {
	v.mu.Lock()
	for _, text := range v.remarks {
		v.findings = append(v.findings, exam.Finding{Check: exam.Transport, Status: exam.Note, Detail: text})
	}
	v.mu.Unlock()

	v.timeout = max(v.timeout, minCleanUp)
	_ = v.call(ctx, v.Scratch.Close) // it is closed either way
	var left []string
	err := v.call(ctx, func(ctx context.Context) (err error) {
		left, err = v.Remove(ctx)
		return err
	})
	f := exam.Finding{Check: exam.CleanUp, Status: exam.OK, Detail: "all that the doctor made is deleted"}
	if err != nil {
		f.Status, f.Detail = exam.Failed, fmt.Sprintf("%v; these may be left: %s", err, strings.Join(left, ", "))
		f.Fix = "Delete them by hand. No service uses them."
		v.Explain(&f, err)
	}
	v.findings = append(v.findings, f)
}
