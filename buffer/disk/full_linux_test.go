package disk_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// The process's limit on file size stands in for a full disk. It would also stop writes to the log that go test
// keeps for its cache, so the test runs in a process of its own.
func TestAFullDiskFailsThePublishAndKeepsWhatIsStored(t *testing.T) {
	if os.Getenv(aloneVariable) == "" {
		runAlone(t)
		return
	}
	path, broker := filled(t, 100), newBroker(t, true)
	bus := newBus(t, path, broker)
	var limit syscall.Rlimit
	check.OK(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	check.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(len(read(t, path))), Max: limit.Max}))
	err := bus.Publish(t.Context(), numbered(0, 1, 1<<20)...)
	check.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	check.Is(t, err, transport.ErrUnavailable)
	check.Names(t, err, path, "file too large")

	check.OK(t, bus.Publish(t.Context(), numbered(0, 1, 1<<20)...))
	check.OK(t, bus.Close(t.Context()))
	check.Equal(t, "held", newBus(t, path, broker).Stats().Held, 101)
}

const aloneVariable = "HOLDFAST_TEST_ALONE"

// runAlone runs the test t in a new process, whose output goes to a pipe and not to a file.
func runAlone(t *testing.T) {
	t.Helper()
	self, err := os.Executable()
	check.OK(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), aloneVariable+"=1")
	out, err := child.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("in its own process: %v\n%s", err, out)
	}
}
