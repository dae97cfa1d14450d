package upgrade

import (
	"io"
	"net/rpc"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
)

// logTail is how many lines of each replica's log a failed test shows.
const logTail = 10

var none replica.None

// process is a running replica.
type process struct {
	t       *testing.T
	name    string
	cmd     *exec.Cmd
	client  *rpc.Client
	stopped sync.Once
}

func startProcess(t *testing.T, v version, name string) *process {
	t.Helper()
	var log check.Log
	cmd := v.command(t)
	cmd.Stderr = &log
	in, err := cmd.StdinPipe()
	check.OK(t, err)
	out, err := cmd.StdoutPipe()
	check.OK(t, err)
	check.OK(t, cmd.Start())
	p := &process{t: t, name: name, cmd: cmd, client: rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in})}
	t.Cleanup(func() {
		p.stop()
		if lines := strings.SplitAfter(log.String(), "\n"); t.Failed() {
			if cmd.ProcessState.Success() { // a panic or a race is shown whole
				lines = lines[max(0, len(lines)-logTail):]
			}
			t.Logf("the log of %s ends:\n%s", name, strings.Join(lines, ""))
		}
	})
	return p
}

// ask calls a method of [replica.Replica], and returns its result. An error ends the test.
func ask[Result any](p *process, method string, argument any) (result Result) {
	p.t.Helper()
	defer p.killIfStuck()()
	if err := p.client.Call("Replica."+method, argument, &result); err != nil {
		p.t.Fatalf("%s: %s: %v", p.name, method, err)
	}
	return result
}

// do is [ask] for a method with no result.
func (p *process) do(method string, argument any) {
	p.t.Helper()
	ask[replica.None](p, method, argument)
}

func (p *process) join(groups ...replica.Group) {
	p.t.Helper()
	p.do("Join", groups)
}

// stop closes the replica's bus, and waits for a clean exit.
func (p *process) stop() {
	p.t.Helper()
	p.stopped.Do(func() {
		defer p.killIfStuck()()
		_ = p.client.Close()
		if err := p.cmd.Wait(); err != nil {
			p.t.Errorf("%s did not stop cleanly: %v", p.name, err)
		}
	})
}

func (p *process) killIfStuck() (cancel func() bool) {
	return time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }).Stop
}
