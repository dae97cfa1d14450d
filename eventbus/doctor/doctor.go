// Package doctor checks that a broker's configuration supports Holdfast's guarantees.
//
// [Run] checks the login, reads what settings it can, and sends test events down each path. It does that in a
// scratch namespace, so that no real group gets them, and deletes all that it made.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/transport"
)

// Config adjusts an examination. Its zero value works.
type Config struct {
	// ManagementURL is RabbitMQ's HTTP API, as https://user:password@host:port. With it the doctor reads the
	// policies and limits that apply to the real namespace. It overrides the ManagementURL of the transport's own
	// configuration, which is used when this is unset. No finding or error shows its password.
	ManagementURL string

	// Timeout is how long a check waits with no progress before it fails. Unset is 20 seconds.
	Timeout time.Duration
}

// String describes c without its secrets.
func (c Config) String() string {
	return fmt.Sprintf("{ManagementURL set:%t Timeout:%v}", c.ManagementURL != "", c.Timeout)
}

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return c.String() }

// Report is what an examination found.
type Report struct {
	System           string    `json:"system"` // as in [transport.Capabilities]
	Namespace        string    `json:"namespace,omitempty"`
	ScratchNamespace string    `json:"scratch_namespace,omitempty"`
	Findings         []Finding `json:"findings"`
}

// Failures returns the findings that show a broken guarantee, or something that the doctor could not delete.
func (r Report) Failures() []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Status != Failed })
}

// Run examines t's broker. Problems with the broker are in the report; an error means that cfg is invalid or ctx
// ended. Even then Run deletes what it created before it returns, and reports on the clean-up.
//
// Run opens its own connections, so t may be in use and is not changed. It examines the RabbitMQ, NATS and Kafka
// transports in full, also through a wrapper that keeps their [transport.Capabilities.Admin]. For any other
// transport it only checks the connection, and reports the other checks as [Unchecked].
func Run(ctx context.Context, t transport.Transport, cfg Config) (Report, error) {
	switch {
	case t == nil:
		return Report{}, errors.New("doctor: the transport is nil")
	case cfg.Timeout < 0:
		return Report{}, fmt.Errorf("doctor: Timeout is %v; it cannot be negative", cfg.Timeout)
	}
	v := &visit{timeout: cmp.Or(cfg.Timeout, 20*time.Second)}
	can := t.Capabilities()
	report := Report{System: can.System}
	examiner, ok := can.Admin.(exam.Examiner)
	if !ok {
		if cfg.ManagementURL != "" {
			return Report{}, errors.New("doctor: a management URL is set, but this transport has no use for one; leave ManagementURL unset")
		}
		v.Exam = &exam.Exam{Login: t.Connect}
		v.login(ctx)
		v.skip("this transport has no scratch namespace, and elsewhere a real group could get the test events", slices.Concat([]string{exam.Rights, exam.Settings}, pathNames)...)
		report.Findings = export(v.findings)
		return report, context.Cause(ctx)
	}
	var err error
	if v.Exam, err = examiner.Examine(cfg.ManagementURL); err != nil {
		return Report{}, fmt.Errorf("doctor: %w", err)
	}
	v.examine(ctx)
	report.Namespace, report.ScratchNamespace, report.Findings = v.Namespace, v.ScratchNamespace, export(v.findings)
	return report, context.Cause(ctx)
}
