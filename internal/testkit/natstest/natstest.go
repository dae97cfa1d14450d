// Package natstest runs real NATS servers with JetStream inside a test's process, on loopback.
package natstest

import (
	"context"
	"net"
	"net/url"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// patience is how long a server may take to be ready. Only a failing test waits that long.
const patience = time.Minute

// Server is one server, which keeps its port and its data through a restart.
type Server struct {
	tb      testing.TB
	options *server.Options

	mu      sync.Mutex
	running *server.Server
}

// Start starts a server that stops when the test ends. Each of configure may change its options.
func Start(tb testing.TB, configure ...func(*server.Options)) *Server {
	tb.Helper()
	s := &Server{tb: tb, options: &server.Options{
		Host: "127.0.0.1", Port: freePort(tb), JetStream: true, StoreDir: tb.TempDir(), NoLog: true, NoSigs: true,
	}}
	for _, change := range configure {
		change(s.options)
	}
	tb.Cleanup(s.Stop)
	s.Restart()
	return s
}

// Addr returns the host:port that clients dial.
func (s *Server) Addr() string { return net.JoinHostPort(s.options.Host, strconv.Itoa(s.options.Port)) }

// URL returns Addr as a nats:// URL.
func (s *Server) URL() string { return "nats://" + s.Addr() }

// Stop shuts the server down, if it is running.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Restart stops the server if need be, and starts it on the same data.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	running, err := server.NewServer(s.options.Clone())
	if err != nil {
		s.tb.Fatalf("natstest: %v", err)
	}
	s.running = running
	s.awaitPorts()
	running.SetLogger(fatalLog{tb: s.tb}, false, false)
	running.Start()
	if !running.ReadyForConnections(patience) {
		s.tb.Fatal("natstest: the server did not become ready")
	}
}

// awaitPorts outlasts a process that is starting, which has copies of the last run's listeners until its exec.
func (s *Server) awaitPorts() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, port := range []int{s.options.Port, s.options.Cluster.Port, s.options.Websocket.Port} {
		for port > 0 {
			err := faultnet.TryBind(port)
			if err == nil {
				break
			}
			if !pace.Sleep(ctx, 10*time.Millisecond) {
				s.tb.Fatalf("natstest: %v", err)
			}
		}
	}
}

// fatalLog shows why a server gave up.
type fatalLog struct{ tb testing.TB }

func (l fatalLog) Fatalf(format string, v ...any) { l.tb.Logf("natstest: "+format, v...) }
func (fatalLog) Errorf(string, ...any)            {}
func (fatalLog) Warnf(string, ...any)             {}
func (fatalLog) Noticef(string, ...any)           {}
func (fatalLog) Debugf(string, ...any)            {}
func (fatalLog) Tracef(string, ...any)            {}

// Wipe stops the server, and has it come back with no data at the next Restart.
func (s *Server) Wipe() {
	s.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.options.StoreDir = s.tb.TempDir()
}

// Cluster is three servers.
type Cluster []*Server

// StartCluster starts a cluster, and returns once it can place a stream on all three servers.
func StartCluster(tb testing.TB, configure ...func(*server.Options)) Cluster {
	tb.Helper()
	ports := []int{freePort(tb), freePort(tb), freePort(tb)}
	var routes []*url.URL
	for _, port := range ports {
		routes = append(routes, &url.URL{Scheme: "nats", Host: net.JoinHostPort("127.0.0.1", strconv.Itoa(port))})
	}
	var c Cluster
	for i, port := range ports {
		c = append(c, Start(tb, func(o *server.Options) {
			o.ServerName, o.Routes = "n"+strconv.Itoa(i), routes
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}
			for _, change := range configure {
				change(o)
			}
		}))
	}
	c.await("a leader with all its peers", func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(c) })
	return c
}

// URLs returns each server's URL.
func (c Cluster) URLs() (urls []string) {
	for _, s := range c {
		urls = append(urls, s.URL())
	}
	return urls
}

// StreamLeader waits for a stream to have a leader, and returns it.
func (c Cluster) StreamLeader(stream string) *Server {
	return c.await("a leader of "+stream, func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
	})
}

func (c Cluster) await(what string, is func(*server.Server) bool) *Server {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for pace.Sleep(ctx, 10*time.Millisecond) {
		for _, s := range c {
			s.mu.Lock()
			found := s.running != nil && is(s.running)
			s.mu.Unlock()
			if found {
				return s
			}
		}
	}
	c[0].tb.Fatalf("natstest: gave up waiting for %s", what)
	return nil
}

func freePort(tb testing.TB) int {
	tb.Helper()
	port, err := faultnet.FreePort()
	if err != nil {
		tb.Fatalf("natstest: %v", err)
	}
	return port
}
