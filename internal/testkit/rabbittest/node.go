package rabbittest

import (
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/sandbox"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
)

// Node is one RabbitMQ broker, with an administrator who owns the vhost "/".
// Kill, Crash, Restart and Wipe must not overlap one another; all else may.
type Node struct {
	scripts string
	box     *sandbox.Box
	subdir  string // of box, for a cluster's member
	ports   ports
	certs   *testcert.Set
	version string
	broker  atomic.Pointer[sandbox.Process] // nil while killed
	hosting sync.Once
}

// Addr returns the host:port of the plain AMQP listener.
func (n *Node) Addr() string { return loopback(n.ports.amqp) }

// TLSAddr returns the host:port of the TLS listener. A client certificate is
// optional; with the one in Certs, the EXTERNAL mechanism logs in as User.
func (n *Node) TLSAddr() string { return loopback(n.ports.tls) }

// URL returns the administrator's amqp:// URL for the plain listener.
func (n *Node) URL() string { return n.URLVia(n.Addr()) }

// URLVia is URL with another host:port, such as a proxy's.
func (n *Node) URLVia(addr string) string {
	u := url.URL{Scheme: "amqp", User: url.UserPassword(user, password), Host: addr, Path: "/"}
	return u.String()
}

// ManagementURL returns the administrator's URL of the HTTP API, without "/api". See [Options.Management].
func (n *Node) ManagementURL() string {
	u := url.URL{Scheme: "http", User: url.UserPassword(user, password), Host: loopback(n.ports.http)}
	return u.String()
}

// User returns the administrator's name. There is no guest.
func (n *Node) User() string { return user }

// Password returns the administrator's password. It needs no escaping in a URL,
// and occurs in no output by chance.
func (n *Node) Password() string { return password }

// Certs returns the TLS listener's certificates and a client's, issued to User.
func (n *Node) Certs() *testcert.Set { return n.certs }

// Version returns the broker's version, such as "4.2.5".
func (n *Node) Version() string { return n.version }

// Kill is SaveQueues and then Crash.
func (n *Node) Kill(tb testing.TB) {
	tb.Helper()
	n.SaveQueues(tb)
	n.Crash()
}

// SaveQueues has the broker save its list of queues, but not their messages. RabbitMQ does that a moment
// after a declaration, and a quorum queue that is killed sooner comes back empty and with no leader.
func (n *Node) SaveQueues(tb testing.TB) {
	tb.Helper()
	n.Eval(tb, "[dets:sync(Table) || Table <- dets:all()], catch mnesia:sync_log()")
}

// Crash sends the broker SIGKILL and waits for its end.
func (n *Node) Crash() { n.kill() }

// Restart boots the node on the same ports and data, and returns once logins
// work. A broker that still runs is killed first.
func (n *Node) Restart(tb testing.TB) {
	tb.Helper()
	n.kill()
	_, err := n.boot()
	check(tb, err)
}

// Wipe removes a killed node's data. It restarts empty, with the same user.
func (n *Node) Wipe(tb testing.TB) {
	tb.Helper()
	if n.broker.Load() != nil {
		tb.Fatal("rabbittest: Wipe of a running node; Kill it first")
	}
	check(tb, os.RemoveAll(n.path(dataDir)))
}

func (n *Node) running(tb testing.TB) *sandbox.Process {
	tb.Helper()
	broker := n.broker.Load()
	if broker == nil {
		tb.Fatal("rabbittest: the node is killed; Restart it first")
	}
	return broker
}

func (n *Node) name() string { return "holdfast-" + strconv.Itoa(n.ports.amqp) + "@localhost" }

func (n *Node) path(name string) string { return n.box.Path(filepath.Join(n.subdir, name)) }

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
