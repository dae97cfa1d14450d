//go:build unix

package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// member is one role in a run, played by one process after another.
type member struct {
	spec
	t    *testing.T
	log  string
	hear func(report) // called on the process's own goroutine
	now  atomic.Pointer[process]

	asked atomic.Bool // a batch awaits its answer
}

type process struct {
	cmd     *exec.Cmd
	input   io.Writer
	answers chan report   // to batches
	exited  chan struct{} // closed once its last report has been heard
	doomed  atomic.Bool

	mu   sync.Mutex
	last map[string]report // by What
}

// newMember starts the member's first process. Its last is killed when the test ends.
func newMember(t *testing.T, s spec, hear func(report)) *member {
	t.Helper()
	m := &member{spec: s, t: t, log: t.ArtifactDir() + "/" + s.Name + ".log", hear: hear}
	m.start()
	t.Cleanup(func() {
		if m.kill(); t.Failed() {
			t.Logf("the log of %s ends:\n%s", m.Name, m.logTail())
		}
	})
	return m
}

func (m *member) start() {
	m.t.Helper()
	self, err := os.Executable()
	check.OK(m.t, err)
	encoded, err := json.Marshal(m.spec)
	check.OK(m.t, err)
	log, err := os.OpenFile(m.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check.OK(m.t, err)
	defer log.Close()

	p := &process{cmd: exec.Command(self), answers: make(chan report, 1), exited: make(chan struct{}), last: map[string]report{}}
	p.cmd.Env = append(os.Environ(), specVar+"="+string(encoded), "GORACE=halt_on_error=1")
	p.cmd.Stderr = log
	// If the test dies, a child sees its input end. One that is paused cannot, but in a group of its own
	// it is then sent SIGHUP and SIGCONT.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.input, err = p.cmd.StdinPipe()
	check.OK(m.t, err)
	output, err := p.cmd.StdoutPipe()
	check.OK(m.t, err)
	check.OK(m.t, p.cmd.Start())
	m.now.Store(p)
	go m.listen(p, output)
}

func (m *member) listen(p *process, output io.Reader) {
	defer close(p.exited)
	lines := json.NewDecoder(output)
	for line := 1; ; line++ {
		r := report{line: line}
		if lines.Decode(&r) != nil {
			break
		}
		m.hear(r)
		p.mu.Lock()
		p.last[r.What] = r
		p.mu.Unlock()
		if r.What == saysAccepted || r.What == saysRolledBack || r.What == saysFailed {
			p.answers <- r
		}
	}
	if err := p.cmd.Wait(); !p.doomed.Load() {
		m.t.Errorf("%s ended by itself: %v", m.Name, err)
	}
}

// kill sends SIGKILL, and returns once the process is gone. It may be gone already.
func (m *member) kill() {
	p := m.now.Load()
	p.doomed.Store(true)
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// terminate sends SIGTERM, on which a consumer closes its bus and ends.
func (m *member) terminate() {
	m.t.Helper()
	m.now.Load().doomed.Store(true)
	m.signal(syscall.SIGTERM)
}

func (m *member) gone() bool {
	select {
	case <-m.now.Load().exited:
		return true
	default:
		return false
	}
}

func (m *member) signal(s syscall.Signal) {
	m.t.Helper()
	check.OK(m.t, m.now.Load().cmd.Process.Signal(s))
}

// said returns the present process's last report of a kind, or the zero report.
func (m *member) said(what string) report {
	p := m.now.Load()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last[what]
}

func (m *member) ready() bool { return m.said(saysReady).What != "" && !m.now.Load().doomed.Load() }

func (m *member) state() transport.State { return m.said(saysState).State }

// ask has a publisher publish b, and returns what is known of its fate.
func (m *member) ask(b batch) fate {
	p := m.now.Load()
	if json.NewEncoder(p.input).Encode(b) != nil {
		return inDoubt
	}
	m.asked.Store(true)
	defer m.asked.Store(false)
	var answer report
	select {
	case answer = <-p.answers:
	case <-p.exited:
		if len(p.answers) > 0 {
			answer = <-p.answers
		}
	}
	return map[string]fate{saysAccepted: accepted, saysRolledBack: rolledBack}[answer.What]
}

func (m *member) logTail() string {
	text, err := os.ReadFile(m.log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	var tail strings.Builder
	for _, line := range lines[max(0, len(lines)-40):] {
		fmt.Fprintf(&tail, "%.400s\n", line)
	}
	return tail.String()
}
