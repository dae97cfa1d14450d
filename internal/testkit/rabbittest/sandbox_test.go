//go:build unix

package rabbittest

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestSandboxEndsWithItsOwner(t *testing.T) {
	box, err := newSandbox()
	check(t, err)
	leader, err := box.start(exec.Command("sleep", "600"), "leader.log")
	check(t, err)
	defer leader.kill()
	member, err := box.start(exec.Command("sleep", "600"), "member.log")
	check(t, err)
	defer member.kill()

	// This much the kernel does for a process that dies.
	check(t, box.lifeline.Close())

	for _, p := range []*process{leader, member} {
		select {
		case <-p.exited:
		case <-time.After(patience):
			t.Fatalf("the writer of %s still runs", p.log)
		}
	}
	check(t, box.janitor.Wait())
	if _, err := os.Stat(box.dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("stat: %v, want the directory gone", err)
	}
}
