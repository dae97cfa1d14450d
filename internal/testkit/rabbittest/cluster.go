package rabbittest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/sandbox"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
)

const clusterSize = 3

// Cluster is three nodes. A quorum queue has a replica on each, and so outlives any one of them.
type Cluster []*Node

// StartCluster returns once three new nodes have joined one another and accept logins. They are
// removed when the test ends.
func StartCluster(tb testing.TB, opts Options) Cluster {
	tb.Helper()
	scripts := scriptsOrSkip(tb)
	box, err := sandbox.New("rabbitmq")
	check(tb, err)
	var c Cluster
	for i := range clusterSize {
		c = append(c, &Node{scripts: scripts, box: box, subdir: "node" + strconv.Itoa(i)})
	}
	tb.Cleanup(func() {
		c.Crash()
		check(tb, box.Close())
	})
	check(tb, c.configure(box, opts))
	check(tb, c[0].startEPMD())
	check(tb, c.boot())
	return c
}

// configure gives the nodes what they find one another by: a port mapper, a cookie and a list of names.
func (c Cluster) configure(box *sandbox.Box, opts Options) error {
	var epmd int
	certs, err := testcert.New(box.Dir(), user)
	err = errors.Join(err, reserve(&epmd), os.WriteFile(box.Path(".erlang.cookie"), []byte(rand.Text()), 0o400))
	if err != nil {
		return err
	}
	var peers strings.Builder
	peers.WriteString("cluster_formation.peer_discovery_backend = classic_config\n")
	for i, n := range c {
		n.certs, n.ports.epmd = certs, epmd
		if err := errors.Join(reserve(&n.ports.amqp, &n.ports.tls, &n.ports.dist), os.Mkdir(n.path(""), 0o700)); err != nil {
			return err
		}
		fmt.Fprintf(&peers, "cluster_formation.classic_config.nodes.%d = %s\n", i+1, n.name())
	}
	opts.Config = peers.String() + opts.Config
	for _, n := range c {
		if err := n.writeConfig(opts); err != nil {
			return err
		}
	}
	return nil
}

func (c Cluster) boot() error {
	errs := make([]error, len(c))
	var booting sync.WaitGroup
	for i, n := range c {
		booting.Go(func() { n.version, errs[i] = n.boot() })
	}
	booting.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return c[0].broker.Load().Await(func() error {
		running, err := c[0].eval("io:write(length([N || N <- rabbit_nodes:all_running(), rabbit:is_running(N)]))")
		if err == nil && running != strconv.Itoa(len(c)) {
			return fmt.Errorf("the cluster has %s running nodes of %d", running, len(c))
		}
		return err
	})
}

// Restart kills the nodes that still run, and boots all on the same ports and data. They boot side by
// side, since a node that finds no other waits for one.
func (c Cluster) Restart(tb testing.TB) {
	tb.Helper()
	c.Crash()
	check(tb, c.boot())
}

// Crash is [Node.Crash] of every node.
func (c Cluster) Crash() {
	for _, n := range c {
		n.Crash()
	}
}

// URLs returns each node's URL.
func (c Cluster) URLs() (urls []string) {
	for _, n := range c {
		urls = append(urls, n.URL())
	}
	return urls
}

// QueueLeader waits for a quorum queue in the vhost "/" to have a running leader, and returns it.
func (c Cluster) QueueLeader(tb testing.TB, queue string) (leader *Node) {
	tb.Helper()
	// The leader itself answers ra:members. The one in the queue's record can be out of date.
	expr := fmt.Sprintf(`{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		{Name, _} = amqqueue:get_pid(Queue),
		{ok, _, {_, Leader}} = ra:members({Name, node()}),
		io:put_chars(atom_to_list(Leader))`, queue)
	asked := c.anyRunning(tb)
	check(tb, asked.running(tb).Await(func() error {
		name, err := asked.eval(expr)
		if err != nil {
			return err
		}
		for _, leader = range c {
			if leader.name() == name && leader.broker.Load() != nil {
				return nil
			}
		}
		return fmt.Errorf("the leader of %s is %s, which is not running", queue, name)
	}))
	return leader
}

func (c Cluster) anyRunning(tb testing.TB) *Node {
	tb.Helper()
	for _, n := range c {
		if n.broker.Load() != nil {
			return n
		}
	}
	tb.Fatal("rabbittest: every node is killed; Restart one first")
	return nil
}
