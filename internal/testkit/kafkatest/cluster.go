package kafkatest

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/sandbox"
)

// Cluster is Apache Kafka. From 4.0 each node is a broker and a KRaft controller; an older series gets a
// ZooKeeper.
type Cluster struct {
	// Nodes are by their IDs.
	Nodes []*Node

	options   Options
	jars      string
	version   string
	box       *sandbox.Box
	zooKeeper string // its address; "" with KRaft
	security  *Security
	free      chan int // the indexes of the proxied listeners that no test has
	client    *kgo.Client
}

func newCluster(jars string, o Options) (*Cluster, error) {
	found, _ := filepath.Glob(filepath.Join(jars, "kafka-clients-*[0-9].jar"))
	if len(found) != 1 {
		return nil, fmt.Errorf("%s must name a directory with the jars of one version of Kafka, and %s has %d", jarsVar, jars, len(found))
	}
	box, err := sandbox.New("kafka")
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: o, jars: jars, box: box}
	c.version = strings.TrimSuffix(strings.TrimPrefix(filepath.Base(found[0]), "kafka-clients-"), ".jar")
	if err := c.setUp(); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *Cluster) setUp() (err error) {
	// Any node may be killed, so none can lead the box's process group.
	if _, err := c.box.Start(exec.Command("sleep", "86400"), "leader.log"); err != nil {
		return err
	}
	if err := c.configure(); err != nil {
		return err
	}
	var seeds []string
	for _, n := range c.Nodes {
		seeds = append(seeds, n.Addr())
	}
	if c.client, err = kgo.NewClient(kgo.SeedBrokers(seeds...)); err != nil {
		return err
	}
	if c.zooKeeper != "" {
		err = c.startZooKeeper()
	} else {
		err = c.each((*Node).format)
	}
	if err != nil {
		return err
	}
	if err := c.each((*Node).boot); err != nil {
		return err
	}
	if err := c.awaitCoordinator(); err != nil || c.security == nil {
		return err
	}
	return c.addScramUser(User)
}

func (c *Cluster) each(do func(*Node) error) error {
	var all errgroup.Group
	for _, n := range c.Nodes {
		all.Go(func() error { return do(n) })
	}
	return all.Wait()
}

// java runs a class of Kafka's, with settings for a quick start on a small machine.
func (c *Cluster) java(class string, args ...string) *exec.Cmd {
	return exec.Command("java", append(append(c.jvmFlags(), "-cp", filepath.Join(c.jars, "*"), class), args...)...)
}

func (c *Cluster) runTool(class string, args ...string) error {
	cmd := c.java(class, args...)
	c.box.Enclose(cmd)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", class, err, out)
	}
	return nil
}

func (c *Cluster) startZooKeeper() error {
	_, err := c.box.Start(c.java("org.apache.zookeeper.server.ZooKeeperServerMain", c.box.Path(zooKeeperFile)), "zookeeper.log")
	return err // a broker waits for it
}

// Version returns Kafka's version, such as "4.4.0".
func (c *Cluster) Version() string { return c.version }

// Major returns the first number of the version.
func (c *Cluster) Major() int {
	first, _, _ := strings.Cut(c.version, ".")
	major, _ := strconv.Atoi(first)
	return major
}

// URLs returns each broker's kafka:// URL, with no proxy on the way.
func (c *Cluster) URLs() (urls []string) {
	for _, n := range c.Nodes {
		urls = append(urls, "kafka://"+n.Addr())
	}
	return urls
}

// Links returns links that the test has to itself until it ends. A broker names the others by the listener
// that it was asked on, so each node has a listener for each set of links.
func (c *Cluster) Links(tb testing.TB) (links Links) {
	tb.Helper()
	i := <-c.free
	tb.Cleanup(func() { c.free <- i })
	for _, n := range c.Nodes {
		l := n.listeners[proxied(i)]
		links = append(links, faultnet.NewAt(tb, l.advertised, l.addr))
	}
	return links
}

// Crash sends every node SIGKILL. They come back with their data at restart.
func (c *Cluster) Crash(tb testing.TB) (restart func()) {
	for _, n := range c.Nodes {
		n.Crash()
	}
	return func() {
		tb.Helper()
		check.OK(tb, c.each((*Node).boot))
		check.OK(tb, c.awaitCoordinator())
	}
}

func (c *Cluster) logTails() string {
	var text strings.Builder
	for _, n := range c.Nodes {
		fmt.Fprintf(&text, "\nthe log of Kafka node %d ends:\n%s", n.ID, n.process.Load().LogTail())
	}
	return text.String()
}

func (c *Cluster) close() error {
	if c.client != nil {
		c.client.Close()
	}
	for _, n := range c.Nodes {
		n.Crash()
	}
	return c.box.Close()
}
