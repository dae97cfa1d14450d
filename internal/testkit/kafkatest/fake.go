package kafkatest

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// FakeOptions describes a fake cluster.
type FakeOptions struct {
	Brokers int         // unset is 1
	Durable bool        // keep the data through Stop
	With    []kfake.Opt // any others
}

// Fake is a kfake cluster, for scripting a broker's answers.
type Fake struct {
	Links

	tb      testing.TB
	options []kfake.Opt

	mu   sync.Mutex
	fake *kfake.Cluster
}

// StartFake starts a fake cluster, which is closed when the test ends.
func StartFake(tb testing.TB, o FakeOptions) *Fake {
	tb.Helper()
	c := &Fake{tb: tb}
	for range max(o.Brokers, 1) {
		c.Links = append(c.Links, faultnet.New(tb, faultnet.DeadAddr(tb)))
	}
	c.options = append([]kfake.Opt{kfake.NumBrokers(len(c.Links)), kfake.GroupMinSessionTimeout(time.Second)}, o.With...)
	if o.Durable {
		c.options = append(c.options, kfake.DataDir(tb.TempDir()))
	}
	c.boot()
	tb.Cleanup(func() { c.Cluster().Close() })
	return c
}

// advertised is a listener that gives its proxy's address for its own.
type advertised struct {
	net.Listener
	addr net.Addr
}

func (l advertised) Addr() net.Addr { return l.addr }

func (c *Fake) boot() {
	c.tb.Helper()
	proxies := c.Links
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

// Cluster returns the running cluster, to inspect it or inject faults.
func (c *Fake) Cluster() *kfake.Cluster {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fake
}

// Stop stops the brokers. They come back at the same addresses, empty unless the cluster is Durable.
func (c *Fake) Stop() (start func()) {
	restore := c.Cut()
	c.Cluster().Close()
	return func() {
		c.boot()
		restore()
	}
}
