package interop

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
)

const (
	topic = "order.placed"
	group = "g"

	// patience bounds each wait, so that a lost event fails its test and not the whole binary.
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) { os.Exit(kafkatest.Around(m).Run()) }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// program is a child process that takes a command on each line of its input, and answers with any lines
// and then "ok". It exits at an error and at the end of its input, so it cannot outlive the test binary.
type program struct {
	name    string
	cmd     *exec.Cmd
	in      io.WriteCloser
	out     *bufio.Reader
	stopped sync.Once
}

func startProgram(t *testing.T, name string, cmd *exec.Cmd) *program {
	t.Helper()
	var log check.Log
	cmd.Stderr = &log
	in, err := cmd.StdinPipe()
	check.OK(t, err)
	out, err := cmd.StdoutPipe()
	check.OK(t, err)
	check.OK(t, cmd.Start())
	p := &program{name: name, cmd: cmd, in: in, out: bufio.NewReader(out)}
	t.Cleanup(func() {
		if p.stop(t); t.Failed() {
			t.Logf("the log of %s:\n%s", name, &log)
		}
	})
	return p
}

// do sends a command, and returns its answer's lines. Tabs separate the fields of both.
func (p *program) do(t *testing.T, command ...string) (lines [][]string) {
	t.Helper()
	defer p.killIfStuck()()
	_, err := fmt.Fprintln(p.in, strings.Join(command, "\t"))
	for err == nil {
		var line string
		if line, err = p.out.ReadString('\n'); line == "ok\n" {
			return lines
		}
		lines = append(lines, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
	}
	t.Fatalf("%s did not finish the command %q: %v", p.name, command[0], err)
	return nil
}

// stop ends the program's input, and waits for a clean exit.
func (p *program) stop(t *testing.T) {
	t.Helper()
	p.stopped.Do(func() {
		defer p.killIfStuck()()
		_ = p.in.Close()
		if err := p.cmd.Wait(); err != nil {
			t.Errorf("%s: %v", p.name, err)
		}
	})
}

func (p *program) killIfStuck() (cancel func() bool) {
	return time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }).Stop
}
