package kafkatest

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

// Node is one Kafka process. Its methods must not overlap one another.
type Node struct {
	ID int32

	cluster   *Cluster
	listeners map[string]listener // by name
	process   atomic.Pointer[sandbox.Process]
	away      atomic.Bool // it is stopped, paused or starting
}

type listener struct{ addr, advertised, protocol string }

// Addr returns the host:port of the listener that has no proxy and no login.
func (n *Node) Addr() string { return n.listeners[directListener].addr }

func (n *Node) path(name string) string {
	return n.cluster.box.Path(filepath.Join(fmt.Sprint("node", n.ID), name))
}

func (n *Node) format() error {
	return n.cluster.runTool("kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", n.path(configFile))
}

// boot returns once the node is a broker of the cluster.
func (n *Node) boot() error {
	p, err := n.cluster.box.Start(n.cluster.java("kafka.Kafka", n.path(configFile)), fmt.Sprint("node", n.ID, ".log"))
	if err != nil {
		return err
	}
	n.process.Store(p)
	err = p.Await(n.serves)
	// While ZooKeeper keeps the session of the process that was killed, Kafka exits with a NodeExistsException. If the
	// session ends just as Kafka 2.4 asks about it, that is a NullPointerException in getAfterNodeExists instead.
	if err != nil && strings.Contains(p.LogTail(), "NodeExists") {
		return n.boot()
	}
	n.away.Store(err != nil)
	return err
}

// Crash sends the node SIGKILL, and waits for its end.
func (n *Node) Crash() {
	n.away.Store(true)
	if p := n.process.Load(); p != nil {
		p.Kill()
	}
}

// Shutdown sends the node SIGTERM, on which it hands its partitions over, and waits for its end.
func (n *Node) Shutdown(tb testing.TB) {
	tb.Helper()
	n.away.Store(true)
	p := n.process.Load()
	check.OK(tb, p.Signal(syscall.SIGTERM))
	select {
	case <-p.Exited():
	case <-time.After(sandbox.Patience):
		tb.Fatalf("Kafka node %d still runs %v after SIGTERM", n.ID, sandbox.Patience)
	}
}

// Restart boots the node on the same ports and data. One that still runs is killed first.
func (n *Node) Restart(tb testing.TB) {
	tb.Helper()
	n.Crash()
	check.OK(tb, n.boot())
}
