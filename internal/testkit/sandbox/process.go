package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	// Patience bounds every wait. It allows for several nodes booting at once
	// beside the compiler and the fault suite, on two cores.
	Patience     = 4 * time.Minute
	pollInterval = 50 * time.Millisecond
	tailLines    = 100 // a crash report follows the cause, and is long
)

// Process is a server that runs in the background and logs to a file.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func startProcess(cmd *exec.Cmd, log string) (*Process, error) {
	out, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, log: log, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Signal sends the process a signal.
func (p *Process) Signal(s os.Signal) error { return p.cmd.Process.Signal(s) }

// Exited is closed once the process is gone.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill returns once the process is gone. It may be gone already.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Await polls until ready returns nil. It gives up, quoting the log, if the
// process exits or takes too long.
func (p *Process) Await(ready func() error) error {
	timeout := time.After(Patience)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-p.exited:
			return fmt.Errorf("%s ended (%v); its log ends:\n%s", p.cmd.Path, p.cmd.ProcessState, p.LogTail())
		case <-timeout:
			return fmt.Errorf("%s after %v: %w; its log ends:\n%s", p.cmd.Path, Patience, err, p.LogTail())
		}
	}
}

// LogTail returns the last lines of the process's output.
func (p *Process) LogTail() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}
