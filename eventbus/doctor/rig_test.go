package doctor_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

type tests struct{ *testing.M }

func (m tests) Run() int { return rabbittest.Main(kafkatest.Around(m.M)) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(tests{m}) }

var (
	// patient ends a wait that would never end. No test depends on its length.
	patient = doctor.Config{Timeout: 2 * time.Minute}

	paths = []string{"publish", "backlog", "redelivery", "retry", "dead letter", "replay", "delay", "order"}
)

// opened closes a new transport when the test ends.
func opened[T transport.Transport](t *testing.T, tr T, err error) T {
	t.Helper()
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, tr.Close(context.Background())) })
	return tr
}

// report is a doctor's report, with assertions.
type report struct {
	doctor.Report
	t *testing.T
}

func (r report) String() (text string) {
	for _, f := range r.Findings {
		text += fmt.Sprintf("\n%s | %s | %s | %s | %s", f.Status, f.Check, f.Detail, f.Setting, f.Fix)
	}
	return text
}

// examine runs the doctor, and checks that the broker's objects are afterwards as they were before.
func examine(t *testing.T, tr transport.Transport, cfg doctor.Config, objects func() []string) report {
	t.Helper()
	before := objects()
	got, err := doctor.Run(t.Context(), tr, cfg)
	check.OK(t, err)
	check.List(t, "the broker's objects", objects(), before...)
	t.Log(report{got, t})
	return report{got, t}
}

func examinerOf(tr transport.Transport) exam.Examiner { return tr.Capabilities().Admin.(exam.Examiner) }

// examinedBy returns tr's capabilities with another examiner.
func examinedBy(tr transport.Transport, e exam.Examiner) transport.Capabilities {
	can := tr.Capabilities()
	can.Admin = struct {
		transport.Admin
		exam.Examiner
	}{can.Admin, e}
	return can
}

// review returns the findings about the real namespace alone, and sends no test event.
func review(t *testing.T, tr transport.Transport, managementURL string) report {
	t.Helper()
	e, err := examinerOf(tr).Examine(managementURL)
	check.OK(t, err)
	check.OK(t, e.Login(t.Context()))
	r := report{doctor.Report{Findings: doctor.Export(e.Review(t.Context()))}, t}
	check.OK(t, e.Scratch.Close(t.Context()))
	_, err = e.Remove(t.Context())
	check.OK(t, err)
	t.Log(r)
	return r
}

// has checks for a finding whose setting has the given text, and whose detail has each of parts.
func (r report) has(status doctor.Status, name, setting string, parts ...string) report {
	r.t.Helper()
	if !slices.ContainsFunc(r.Findings, func(f doctor.Finding) bool {
		return f.Status == status && f.Check == name && strings.Contains(f.Setting, setting) && (status != doctor.Failed || f.Fix != "") &&
			!slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(f.Detail, part) })
	}) {
		r.t.Errorf("no finding is %s | %s | %q | %s", status, name, parts, setting)
	}
	return r
}

func (r report) fails(name, setting string, parts ...string) report {
	r.t.Helper()
	return r.has(doctor.Failed, name, setting, parts...)
}

func (r report) notes(name, setting string, parts ...string) report {
	r.t.Helper()
	return r.has(doctor.Note, name, setting, parts...)
}

func (r report) hasNoFailure() report {
	r.t.Helper()
	check.List(r.t, "the failures", r.Failures())
	return r
}

// passes checks that nothing failed, and that each path passed but for those that the transport does not offer.
func (r report) passes(notOffered ...string) report {
	r.t.Helper()
	for _, name := range slices.Concat([]string{"login", "scratch", "clean-up"}, paths) {
		if slices.Contains(notOffered, name) {
			r.has(doctor.Unsupported, name, "")
		} else {
			r.has(doctor.OK, name, "")
		}
	}
	return r.hasNoFailure()
}

// watched is a transport with hooks in its scratch namespace. Either may be unset.
type watched struct {
	transport.Transport
	before func(*transport.Message) // each publish
	losing []string                 // groups that wait only a moment for an event, since they would wait in vain
}

// receiver is a consumer with another Receive.
type receiver struct {
	transport.Consumer
	receive func(context.Context) (*transport.Delivery, error)
}

func (r receiver) Receive(ctx context.Context) (*transport.Delivery, error) { return r.receive(ctx) }

func (w watched) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	c, err := w.Transport.Subscribe(ctx, s)
	if !slices.Contains(w.losing, s.Group) {
		return c, err
	}
	return receiver{c, func(ctx context.Context) (*transport.Delivery, error) {
		ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
		defer cancel()
		return c.Receive(ctx)
	}}, err
}

func (w watched) Capabilities() transport.Capabilities { return examinedBy(w.Transport, w) }

func (w watched) Examine(managementURL string) (*exam.Exam, error) {
	e, err := examinerOf(w.Transport).Examine(managementURL)
	if err == nil {
		e.Scratch = watched{e.Scratch, w.before, w.losing}
	}
	return e, err
}

func (w watched) Publish(ctx context.Context, msgs ...*transport.Message) error {
	if w.before != nil {
		w.before(msgs[0])
	}
	return w.Transport.Publish(ctx, msgs...)
}

// interrupt ends a run while its paths are being set up, and checks that it leaves nothing.
func interrupt(t *testing.T, tr transport.Transport, objects func() []string) {
	t.Helper()
	before := objects()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got, err := doctor.Run(ctx, watched{Transport: tr, before: func(m *transport.Message) {
		if m.Topic != "doctor.publish" {
			cancel()
		}
	}}, patient)
	check.Is(t, err, context.Canceled)
	t.Log(report{got, t})
	report{got, t}.has(doctor.Unchecked, "backlog", "", "interrupted").has(doctor.OK, "clean-up", "").hasNoFailure()
	check.List(t, "the broker's objects", objects(), before...)
}

// bystander joins a real group that wants every event. The function checks that it got none of the doctor's.
func bystander(t *testing.T, tr transport.Transport) (gotNothing func()) {
	t.Helper()
	member, err := tr.Subscribe(t.Context(), transport.Subscription{Group: "real", Topics: []string{"#"}, Prefetch: 1})
	check.OK(t, err)
	next := func(id string) {
		t.Helper()
		check.OK(t, tr.Publish(t.Context(), &transport.Message{ID: id, Topic: "orders"}))
		d, err := member.Receive(t.Context())
		check.OK(t, err)
		check.Equal(t, "the real group's next event", d.Message.ID, id)
		check.OK(t, d.Settle(t.Context(), transport.Settlement{Action: transport.Ack}))
	}
	next("before")
	return func() { t.Helper(); next("after") }
}
