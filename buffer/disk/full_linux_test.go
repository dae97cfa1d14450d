package disk_test

import (
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// The process's limit on file size stands in for a full disk.
func TestAFullDiskFailsThePublishAndKeepsWhatIsStored(t *testing.T) {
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
