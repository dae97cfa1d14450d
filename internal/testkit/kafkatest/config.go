package kafkatest

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

const (
	clusterID     = "aG9sZGZhc3QtdGVzdHMhIQ"
	configFile    = "server.properties"
	zooKeeperFile = "zoo.cfg"
	logFile       = "log4j.properties"

	directListener     = "DIRECT"
	controllerListener = "CONTROLLER"
)

func proxied(i int) string { return "PROXIED" + strconv.Itoa(i) }

// These save memory and time. Time-outs and durability are Kafka's own, but for the shortest session and
// the wait before a group's first rebalance.
const defaults = `
num.network.threads=1
num.io.threads=4
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=65536
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=1
group.min.session.timeout.ms=1000
group.initial.rebalance.delay.ms=0
inter.broker.listener.name=` + directListener + "\n"

const (
	log4j1 = "log4j.rootLogger=WARN, out\nlog4j.appender.out=org.apache.log4j.ConsoleAppender\n" +
		"log4j.appender.out.layout=org.apache.log4j.PatternLayout\nlog4j.appender.out.layout.ConversionPattern=%d %p %m%n\n"
	log4j2 = "rootLogger.level=WARN\nrootLogger.appenderRef.out.ref=out\nappender.out.type=Console\nappender.out.name=out\n" +
		"appender.out.layout.type=PatternLayout\nappender.out.layout.pattern=%d %p %m%n\n"
)

func (c *Cluster) jvmFlags() []string {
	flags := []string{"-Xms128m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + c.box.Dir()}
	if !c.options.Optimized {
		// Kafka's own classes need no verifying, which is a tenth of a start.
		flags = append(flags, "-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote")
	}
	if c.zooKeeper != "" {
		return append(flags, "-Dlog4j.configuration=file:"+c.box.Path(logFile))
	}
	return append(flags, "-Dlog4j2.configurationFile="+c.box.Path(logFile))
}

// configure picks the ports, and writes every file that the servers read.
func (c *Cluster) configure() error {
	var errs []error
	reserve := func() string {
		port, err := faultnet.FreePort()
		errs = append(errs, err)
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	}
	write := func(path, text string) { errs = append(errs, os.WriteFile(path, []byte(text), 0o600)) }

	if write(c.box.Path(logFile), log4j2); c.Major() < 4 {
		c.zooKeeper = reserve()
		host, port, _ := net.SplitHostPort(c.zooKeeper)
		write(c.box.Path(zooKeeperFile), fmt.Sprintf("dataDir=%s\nclientPortAddress=%s\nclientPort=%s\nadmin.enableServer=false\n", c.box.Path("zookeeper"), host, port))
		write(c.box.Path(logFile), log4j1)
	}
	protocols, links := map[string]string{directListener: "PLAINTEXT"}, 3
	if c.options.Secure {
		var err error
		if c.security, err = newSecurity(c); err != nil {
			return err
		}
		maps.Copy(protocols, secureListeners)
		links = 24 // more than the tests that run at once can need
	}
	c.free = make(chan int, links)
	for i := range links {
		c.free <- i
	}
	for id := range int32(max(c.options.Nodes, 1)) {
		n := &Node{ID: id, cluster: c, listeners: map[string]listener{}}
		for name, protocol := range protocols {
			addr := reserve()
			n.listeners[name] = listener{addr, addr, protocol}
		}
		for i := range links {
			n.listeners[proxied(i)] = listener{reserve(), reserve(), "PLAINTEXT"}
		}
		if c.zooKeeper == "" {
			n.listeners[controllerListener] = listener{addr: reserve(), protocol: "PLAINTEXT"}
		}
		c.Nodes = append(c.Nodes, n)
	}
	for _, n := range c.Nodes {
		errs = append(errs, os.Mkdir(n.path(""), 0o700))
		write(n.path(configFile), n.config())
	}
	return errors.Join(errs...)
}

func (n *Node) config() string {
	c := n.cluster
	var text strings.Builder
	set := func(name string, values ...string) { fmt.Fprintf(&text, "%s=%s\n", name, strings.Join(values, ",")) }
	var listeners, advertised, protocols, voters []string
	for _, name := range slices.Sorted(maps.Keys(n.listeners)) {
		l := n.listeners[name]
		listeners, protocols = append(listeners, name+"://"+l.addr), append(protocols, name+":"+l.protocol)
		if l.advertised != "" {
			advertised = append(advertised, name+"://"+l.advertised)
		}
	}
	set("listeners", listeners...)
	set("advertised.listeners", advertised...)
	set("listener.security.protocol.map", protocols...)
	set("log.dirs", n.path("data"))
	if c.zooKeeper != "" {
		set("broker.id", fmt.Sprint(n.ID))
		set("zookeeper.connect", c.zooKeeper)
		set("zookeeper.connection.timeout.ms", "60000")
	} else {
		for _, other := range c.Nodes {
			voters = append(voters, fmt.Sprint(other.ID, "@", other.listeners[controllerListener].addr))
		}
		set("node.id", fmt.Sprint(n.ID))
		set("process.roles", "broker", "controller")
		set("controller.listener.names", controllerListener)
		set("controller.quorum.voters", voters...)
	}
	replicas := min(len(c.Nodes), 3)
	for _, name := range []string{"offsets.topic.replication.factor", "transaction.state.log.replication.factor"} {
		set(name, strconv.Itoa(replicas))
	}
	for _, name := range []string{"min.insync.replicas", "transaction.state.log.min.isr"} {
		set(name, strconv.Itoa(replicas/2+1))
	}
	text.WriteString(defaults)
	if c.security != nil {
		text.WriteString(c.security.config())
	}
	return text.String() + c.options.Config
}
