//go:build unix

package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestSandboxEndsWithItsOwner(t *testing.T) {
	box, err := New("sleep")
	check.OK(t, err)
	leader, err := box.Start(exec.Command("sleep", "600"), "leader.log")
	check.OK(t, err)
	defer leader.Kill()
	member, err := box.Start(exec.Command("sleep", "600"), "member.log")
	check.OK(t, err)
	defer member.Kill()

	// This much the kernel does for a process that dies.
	check.OK(t, box.lifeline.Close())

	for _, p := range []*Process{leader, member} {
		select {
		case <-p.exited:
		case <-time.After(Patience):
			t.Fatalf("the writer of %s still runs", p.log)
		}
	}
	check.OK(t, box.janitor.Wait())
	if _, err := os.Stat(box.dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("stat: %v, want the directory gone", err)
	}
}
