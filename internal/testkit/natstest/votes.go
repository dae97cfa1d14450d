package natstest

import (
	"bufio"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

var callForVotes = regexp.MustCompile(`^(RMSG (?:\$SYS )?\$NRG\.)V`)

// Votes stands on a cluster's routes, and can lose its calls for votes. Denying them by a reload would do the same,
// but the server's reload has data races.
type Votes struct {
	lost atomic.Bool
}

// Lose begins or ends the loss. Meanwhile leaders stay, and a new stream or consumer gets none.
func (v *Votes) Lose(lose bool) { v.lost.Store(lose) }

// StartCluster is the package's StartCluster, with v on the routes.
func (v *Votes) StartCluster(tb testing.TB) Cluster {
	tb.Helper()
	var routes []*url.URL
	relays := map[string]string{}
	return StartCluster(tb, func(o *server.Options) {
		for _, route := range o.Routes[len(routes):] {
			relays[route.Port()] = v.relay(tb, route.Host)
			routes = append(routes, &url.URL{Scheme: "nats", Host: relays[route.Port()]})
		}
		o.Routes, o.Cluster.Advertise = routes, relays[strconv.Itoa(o.Cluster.Port)]
	})
}

// relay returns an address that leads to target.
func (v *Votes) relay(tb testing.TB, target string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatalf("natstest: %v", err)
	}
	var running sync.WaitGroup
	tb.Cleanup(func() { _ = listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			running.Go(func() { v.pass(near, far) })
			running.Go(func() { v.pass(far, near) })
		}
	})
	return listener.Addr().String()
}

// pass loses a call by giving it a subject that nobody hears.
func (v *Votes) pass(from, to net.Conn) {
	defer to.Close()
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadBytes('\n')
		if v.lost.Load() {
			line = callForVotes.ReplaceAll(line, []byte("${1}lost"))
		}
		if _, failed := to.Write(line); err != nil || failed != nil {
			return
		}
	}
}
