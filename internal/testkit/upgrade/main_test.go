package upgrade

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/release"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
)

const (
	// patience bounds each wait, so that a lost event fails its test and not the whole binary.
	patience = 90 * time.Second

	// replicaVar makes the test binary a replica.
	replicaVar = "HOLDFAST_TEST_REPLICA"
)

var releasedReplica = release.Program{
	Add:  "internal/testkit/upgrade/testdata/replica",
	Main: "internal/testkit/upgrade/testdata/replica/main",
}

func TestMain(m *testing.M) {
	if os.Getenv(replicaVar) != "" {
		replica.Serve()
		return
	}
	code := rabbittest.Main(kafkatest.Around(pgtest.Tests{M: m}))
	if err := releasedReplica.Remove(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// version is the code that a replica runs.
type version string

const (
	released version = "released"
	current  version = "current"
)

// bothOrders matters because the first version makes the broker's objects, and leads a Kafka group.
var bothOrders = [][2]version{{released, current}, {current, released}}

func (v version) command(t *testing.T) *exec.Cmd {
	t.Helper()
	if v == released {
		return exec.Command(releasedReplica.Executable(t))
	}
	self, err := os.Executable()
	check.OK(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), replicaVar+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}
