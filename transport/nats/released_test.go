package nats_test

import (
	"errors"
	"os/exec"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/release"
	"github.com/holdfast/holdfast/transport"
)

var released = release.Program{Add: "transport/nats/testdata/released", Main: "transport/nats/testdata/released"}

// startReleased starts a member of the first release in the ordered group "g", which has one partition.
func (r *rig) startReleased(program string) (output *check.Log, stop func()) {
	r.Helper()
	output = new(check.Log)
	old := exec.Command(program, r.server.URL(), leaseTerm.String())
	old.Stdout, old.Stderr = output, output
	input, err := old.StdinPipe()
	check.OK(r, err)
	check.OK(r, old.Start())
	stop = sync.OnceFunc(func() { check.OK(r, errors.Join(input.Close(), old.Wait())) })
	r.Cleanup(stop)
	return output, stop
}

func TestAGroupOfTheFirstReleaseIsDescribedUnboundAndDeletedByName(t *testing.T) {
	t.Parallel()
	program := released.Executable(t)
	r := newRig(t, func(*server.Options) {}) // the first release cannot start under the hosted profile's limits
	output, stop := r.startReleased(program)
	r.awaitStatus(transport.GroupStatus{Members: 1})
	check.OK(t, r.open().Publish(r.ctx, &transport.Message{Topic: "n", Body: []byte("a"), ContentType: "text/plain; charset=utf-8"}))
	r.eventually("it has the event", func() bool { return output.Count("got: a") > 0 })
	check.Contains(t, output.String(), `of type "text/plain; charset=utf-8" with 0 headers`)

	groups := r.registry()
	r.wantGroups("g")
	shape := r.describe("g")
	check.List(t, "topics", shape.Topics, "n")
	check.Equal(t, "partitions", shape.Partitions, 1)
	check.Contains(t, shape.Caveat, "first release")
	check.Is(t, groups.Change(r.ctx, transport.GroupChange{Group: "g", NewName: "h"}), transport.ErrInUse)

	stop()
	check.OK(t, groups.Unbind(r.ctx, "g", "n"))
	r.awaitStatus(transport.GroupStatus{})
	check.List(t, "topics", r.describe("g").Topics)
	check.OK(t, groups.Delete(r.ctx, "g"))
	r.awaitObjects()
}
