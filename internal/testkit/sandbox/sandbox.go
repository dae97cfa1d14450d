// Package sandbox runs the tests' servers, so that neither they nor their files outlive the test binary.
package sandbox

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

// Box is a directory and a process group that cannot outlive this process.
type Box struct {
	dir      string
	janitor  *exec.Cmd
	lifeline io.WriteCloser // the janitor's input
	leader   *Process       // the first one started
}

// New returns an empty box, whose directory is named for a kind of server.
func New(server string) (*Box, error) {
	dir, err := os.MkdirTemp("", "holdfast-"+server+"-")
	if err != nil {
		return nil, err
	}
	s := &Box{dir: dir, janitor: exec.Command("sh", "-c", janitorScript, "janitor", dir)}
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

// Dir returns the box's directory.
func (s *Box) Dir() string { return s.dir }

// Path returns the path of a file in the box.
func (s *Box) Path(name string) string { return filepath.Join(s.dir, name) }

// Enclose makes cmd run in the box's directory and group.
func (s *Box) Enclose(cmd *exec.Cmd) {
	group := 0
	if s.leader != nil {
		group = s.leader.cmd.Process.Pid
	}
	cmd.Dir = s.dir
	cmd.SysProcAttr = inGroup(group)
}

// Start runs cmd in the background, with its output in a new file called log. The first
// process leads the group, and must run until Close.
func (s *Box) Start(cmd *exec.Cmd, log string) (*Process, error) {
	s.Enclose(cmd)
	p, err := startProcess(cmd, s.Path(log))
	if err != nil || s.leader != nil {
		return p, err
	}
	s.leader = p
	if _, err := fmt.Fprintln(s.lifeline, cmd.Process.Pid); err != nil {
		p.Kill()
		return nil, fmt.Errorf("janitor: %w", err)
	}
	return p, nil
}

// Close kills the box's processes and removes its directory.
func (s *Box) Close() error {
	_ = s.lifeline.Close()
	err := s.janitor.Wait()
	if s.leader != nil {
		s.leader.Kill()
	}
	if err != nil {
		return fmt.Errorf("removing %s: %w", s.dir, err)
	}
	return nil
}
