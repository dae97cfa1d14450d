package rabbittest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// janitorScript reads a process group's ID and waits for the end of its input.
// Then it kills the group and removes the directory $1, trying again in case a
// dying process added a file. The input also ends when the test binary dies,
// whatever the cause. Pdeathsig would serve only Linux, and leave the files.
const janitorScript = `
read -r group && { read -r _; kill -s KILL -- "-$group"; } 2>/dev/null
for _ in 1 2 3 4 5; do rm -rf "$1" 2>/dev/null && exit; sleep 1; done
rm -rf "$1"
`

// A sandbox is a directory and a process group that cannot outlive this process.
type sandbox struct {
	dir      string
	janitor  *exec.Cmd
	lifeline io.WriteCloser // the janitor's input
	leader   *process       // the first one started; it must run until close
}

func newSandbox() (*sandbox, error) {
	dir, err := os.MkdirTemp("", "holdfast-rabbitmq-")
	if err != nil {
		return nil, err
	}
	s := &sandbox{dir: dir, janitor: exec.Command("sh", "-c", janitorScript, "janitor", dir)}
	s.janitor.SysProcAttr = inGroup(0) // out of the reach of Ctrl-C
	s.janitor.Stderr = os.Stderr       // go test waits until this is closed
	if s.lifeline, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return s, nil
}

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

// enclose makes cmd run in the sandbox's directory and group.
func (s *sandbox) enclose(cmd *exec.Cmd) {
	group := 0
	if s.leader != nil {
		group = s.leader.cmd.Process.Pid
	}
	cmd.Dir = s.dir
	cmd.SysProcAttr = inGroup(group)
}

// start runs cmd in the background, with its output in a new file called log.
func (s *sandbox) start(cmd *exec.Cmd, log string) (*process, error) {
	s.enclose(cmd)
	p, err := startProcess(cmd, s.path(log))
	if err != nil || s.leader != nil {
		return p, err
	}
	s.leader = p
	if _, err := fmt.Fprintln(s.lifeline, cmd.Process.Pid); err != nil {
		p.kill()
		return nil, fmt.Errorf("janitor: %w", err)
	}
	return p, nil
}

func (s *sandbox) close() error {
	_ = s.lifeline.Close()
	err := s.janitor.Wait()
	if s.leader != nil {
		s.leader.kill()
	}
	if err != nil {
		return fmt.Errorf("removing %s: %w", s.dir, err)
	}
	return nil
}
