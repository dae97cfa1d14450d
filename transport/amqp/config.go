package amqp

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/internal/driver/login"
	"github.com/holdfast/holdfast/transport"
)

// Config says where RabbitMQ is and how to use it. Only URLs is required. It prints and logs without
// its passwords.
type Config struct {
	// URLs are tried in order at each connect: amqp://user:password@host:port/vhost, or amqps:// for
	// TLS. An entry may be a list with commas, or only a host and a port. They must lead to the same broker
	// or cluster, or to a standby for it.
	URLs []string

	// Namespace names the topic exchange and begins each queue's name, which keeps two systems in one
	// vhost apart. Unset is "holdfast".
	Namespace string

	// Credentials, if set, supplies the password or the OAuth 2 token instead of the URLs. A secret that has an expiry
	// is also renewed on the open connections.
	Credentials transport.CredentialsFunc

	// ManagementURL is RabbitMQ's HTTP API, as https://user:password@host:port. It is optional, and only read: it
	// lets the [transport.Registry] see the groups and bindings that no member of this release has recorded.
	ManagementURL string

	// TLS is for amqps:// URLs. With a client certificate it is mutual TLS; to log in by that
	// certificate, add ?auth_mechanism=external to the URL.
	TLS *tls.Config

	// QueueType is the kind of queue to declare. Unset is [Quorum].
	QueueType QueueType

	// Exchanges route some topics through other exchanges than the namespace's own. An event goes to the first whose
	// Topics match it.
	Exchanges []Exchange

	// NameFrom says where a message's topic is, unless its exchange says otherwise. Unset is [RoutingKey].
	NameFrom NameSource

	// Queues changes the queues of the groups that it names.
	Queues map[string]Queue

	// Topology says whether exchanges, queues and bindings are declared, only checked, or assumed to exist. Unset is
	// [Declare].
	Topology TopologyMode

	// RequireRoute fails an event that reaches no queue, with [transport.ErrPermanent].
	RequireRoute bool

	// TextHeaders writes an event's Version as decimal text, and not as an integer, for consumers that refuse a header
	// which is not a string, as Watermill does. Holdfast reads both.
	TextHeaders bool

	// ConnectionName is how the broker lists this program's connections. Unset is the namespace.
	ConnectionName string

	// IdleTimeout disconnects after this long with no publish, subscription or request. The next use
	// connects again; it is not an outage. Unset is never.
	IdleTimeout time.Duration

	// MaxBodyBytes is the largest body to send. Unset is 16 MiB, RabbitMQ 4's own default.
	MaxBodyBytes int

	// ConnectTimeout bounds the attempt on each URL, and each call of Credentials. Unset is 5 seconds.
	ConnectTimeout time.Duration

	// Heartbeat is in whole seconds. A silent network link is noticed after one and a half heartbeats. Unset is 6
	// seconds.
	Heartbeat time.Duration

	// AckTimeout is the broker's consumer_timeout. A prefetched delivery that has waited for between a quarter and a
	// half of it is released and fetched anew. An ordered partition releases all its deliveries at nine tenths of it.
	// Unset is 30 minutes, the broker's default.
	AckTimeout time.Duration
}

// QueueType is a kind of RabbitMQ queue.
type QueueType string

// The queue types.
const (
	Quorum  QueueType = "quorum"  // replicated, and safe through the loss of a node
	Classic QueueType = "classic" // on one node; cannot count deliveries
	Stream  QueueType = "stream"  // only for an Existing [Queue]
)

// TopologyMode is what a transport does about the exchanges, queues and bindings that it needs.
type TopologyMode string

// The topology modes. The last two need no configure permission, and refuse ephemeral subscriptions, requests and
// delayed events, which need queues of their own.
const (
	Declare    TopologyMode = "declare" // make what is missing
	CheckOnly  TopologyMode = "check"   // fail if an exchange or queue is missing
	LeaveAlone TopologyMode = "none"    // assume that all is there
)

// String describes c without its secrets.
func (c Config) String() string {
	type plain Config // has no String method
	hasTLS := c.TLS != nil
	c.URLs, c.TLS = endpoint.Redact(c.URLs), nil
	if c.ManagementURL != "" {
		c.ManagementURL = endpoint.Redact([]string{c.ManagementURL})[0]
	}
	return fmt.Sprintf("%+v (own TLS settings: %t)", plain(c), hasTLS)
}

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return c.String() }

// LogValue is String, for [log/slog].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// resolve checks c, and returns it with its defaults and the nodes that it names.
func (c Config) resolve() (Config, []node, error) {
	schemes := []string{"amqp", "amqps"}
	if c.TLS != nil { // an address with no scheme has the first
		slices.Reverse(schemes)
	}
	nodes, urlErr := endpoint.ParseAll(c.URLs, schemes, c.node)
	if c.Credentials != nil {
		source := login.New(c.Credentials)
		for i := range nodes {
			nodes[i].credentials = source
		}
	}
	namespace, namespaceErr := endpoint.Namespace(c.Namespace)
	errs := []error{urlErr, namespaceErr}
	refuse := func(bad bool, format string, value any) {
		if bad {
			errs = append(errs, fmt.Errorf(format, value))
		}
	}
	refuse(namespace == "amq", "the Namespace %q is reserved by RabbitMQ", namespace)
	refuse(c.QueueType != "" && c.QueueType != Quorum && c.QueueType != Classic, `the QueueType %q must be "quorum" or "classic"`, c.QueueType)
	refuse(c.MaxBodyBytes < 0 || c.MaxBodyBytes > 512<<20, "MaxBodyBytes is %d; it must be from 1 to RabbitMQ's limit of 512 MiB", c.MaxBodyBytes)
	refuse(c.ConnectTimeout < 0, "ConnectTimeout is %v; it cannot be negative", c.ConnectTimeout)
	refuse(c.Heartbeat < 0 || c.Heartbeat > time.Hour || c.Heartbeat%time.Second != 0, "the Heartbeat is %v; it must be whole seconds, up to an hour", c.Heartbeat)
	refuse(c.AckTimeout != 0 && c.AckTimeout < time.Second, "AckTimeout is %v; it must be at least a second", c.AckTimeout)
	refuse(!slices.Contains([]TopologyMode{"", Declare, CheckOnly, LeaveAlone}, c.Topology), `the Topology %q must be "declare", "check" or "none"`, c.Topology)
	refuse(len(c.ConnectionName) > 200, "ConnectionName is %d bytes; the limit is 200", len(c.ConnectionName))
	refuse(c.IdleTimeout < 0, "IdleTimeout is %v; it cannot be negative", c.IdleTimeout)

	c.Namespace, c.ConnectionName = namespace, cmp.Or(c.ConnectionName, namespace)
	c.Topology = cmp.Or(c.Topology, Declare)
	c.QueueType = cmp.Or(c.QueueType, Quorum)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, limits.RabbitMaxBody)
	c.AckTimeout = cmp.Or(c.AckTimeout, limits.RabbitAckTimeout)
	errs = append(errs, c.resolveExchanges(), c.resolveQueues())
	return c, nodes, errors.Join(errs...)
}
