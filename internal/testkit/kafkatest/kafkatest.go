// Package kafkatest gives tests a Kafka cluster: kfake on loopback, or the real brokers that
// HOLDFAST_TEST_KAFKA names.
package kafkatest

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// URLs returns the comma-separated URLs in HOLDFAST_TEST_KAFKA, or else those of a new fake cluster.
// Real brokers are shared and keep their topics, so use a [Namespace] of the test's own.
func URLs(tb testing.TB) []string {
	tb.Helper()
	if urls := os.Getenv("HOLDFAST_TEST_KAFKA"); urls != "" {
		return strings.Split(urls, ",")
	}
	return Start(tb, Options{}).URLs()
}

// Namespace returns a namespace that no other test has.
func Namespace() string { return "test-" + strings.ToLower(rand.Text()[:10]) }

// Kcat returns the path of kcat. Without it the test is skipped, or fails if HOLDFAST_TEST_NO_SKIP is 1.
func Kcat(tb testing.TB) string {
	tb.Helper()
	path, err := exec.LookPath("kcat")
	if err != nil {
		const reason = "needs kcat, which is not on PATH: run scripts/test"
		if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
			tb.Fatal(reason)
		}
		tb.Skip(reason)
	}
	return path
}

// Options describes a fake cluster.
type Options struct {
	Brokers int         // unset is 1
	Durable bool        // keep the data through Stop
	Fake    []kfake.Opt // any others
}

// Cluster is a kfake cluster. Each broker is behind a proxy and advertises the proxy's address, so that
// a fault reaches every connection.
type Cluster struct {
	// Proxies has one for each broker, by its node ID.
	Proxies []*faultnet.Proxy

	tb      testing.TB
	options []kfake.Opt

	mu   sync.Mutex
	fake *kfake.Cluster
}

// Start starts a fake cluster, which is closed when the test ends.
func Start(tb testing.TB, o Options) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb}
	for range max(o.Brokers, 1) {
		c.Proxies = append(c.Proxies, faultnet.New(tb, faultnet.DeadAddr(tb)))
	}
	c.options = append([]kfake.Opt{kfake.NumBrokers(len(c.Proxies))}, o.Fake...)
	if o.Durable {
		c.options = append(c.options, kfake.DataDir(tb.TempDir()))
	}
	c.boot()
	tb.Cleanup(func() { c.Fake().Close() })
	return c
}

// advertised is a listener that gives its proxy's address for its own.
type advertised struct {
	net.Listener
	addr net.Addr
}

func (l advertised) Addr() net.Addr { return l.addr }

func (c *Cluster) boot() {
	c.tb.Helper()
	proxies := c.Proxies
	listen := kfake.ListenFn(func(network, _ string) (net.Listener, error) {
		proxy := proxies[0]
		proxies = proxies[1:]
		addr, err := net.ResolveTCPAddr(network, proxy.Addr())
		if err != nil {
			return nil, err
		}
		l, err := net.Listen(network, "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		proxy.Retarget(l.Addr().String())
		return advertised{l, addr}, nil
	})
	fake, err := kfake.NewCluster(append([]kfake.Opt{listen}, c.options...)...)
	check.OK(c.tb, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fake = fake
}

// Fake returns the running cluster, to inspect it or inject faults.
func (c *Cluster) Fake() *kfake.Cluster {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fake
}

// Addrs returns each broker's host:port.
func (c *Cluster) Addrs() (addrs []string) {
	for _, p := range c.Proxies {
		addrs = append(addrs, p.Addr())
	}
	return addrs
}

// URLs returns each broker's kafka:// URL.
func (c *Cluster) URLs() (urls []string) {
	for _, addr := range c.Addrs() {
		urls = append(urls, "kafka://"+addr)
	}
	return urls
}

// Cut closes every connection and refuses new ones, until end is called.
func (c *Cluster) Cut() (end func()) { return c.fault((*faultnet.Proxy).Cut) }

// Silence drops all bytes and closes nothing, until end is called.
func (c *Cluster) Silence() (end func()) { return c.fault((*faultnet.Proxy).Silence) }

// Stop stops the brokers. They come back at the same addresses, empty unless the cluster is Durable.
func (c *Cluster) Stop() (start func()) {
	restore := c.Cut()
	c.Fake().Close()
	return func() {
		c.boot()
		restore()
	}
}

func (c *Cluster) fault(begin func(*faultnet.Proxy)) (end func()) {
	for _, p := range c.Proxies {
		begin(p)
	}
	return func() {
		for _, p := range c.Proxies {
			p.Restore()
		}
	}
}
