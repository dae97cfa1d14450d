package kafka

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// Config says where Kafka is and how to use it. Only URLs is required. It prints and logs without its
// passwords.
type Config struct {
	// URLs name some brokers of one cluster: kafka://host:port, or kafkas:// for TLS, with user:password@ for SASL.
	// All have the same scheme and login, which are used for every broker.
	//
	// An entry may also be a bootstrap.servers list, with commas. Each address in it is either a bare host:port, which
	// uses TLS if the TLS field is set, or begins with PLAINTEXT://, SSL://, SASL_PLAINTEXT:// or SASL_SSL://.
	URLs []string

	// Namespace begins the name of each topic and group, which keeps two systems on one cluster apart.
	// Unset is "holdfast", in which events' topics and groups have no prefix.
	Namespace string

	// TLS configures the URLs that use TLS. With a client certificate it is mutual TLS.
	TLS *tls.Config

	// SASL is the way to log in, in any letter case. Unset is [Plain]. With [OAuthBearer] the password is the token.
	SASL Mechanism

	// Credentials supplies a password or token that may change, instead of one in the URLs. It is called for each
	// connection, unless its last answer has an expiry and is not yet due for renewal.
	Credentials transport.CredentialsFunc

	// OAuthExtensions are sent to the broker with an [OAuthBearer] token. Some hosted clusters want their own name
	// there.
	OAuthExtensions map[string]string

	// Compression is applied to each batch that is sent. Unset is none. Any kind can be read.
	Compression Compression

	// Families put several topics in one Kafka topic. The first that matches a topic takes it. Every service that
	// publishes or subscribes to those topics needs the same list.
	Families []Family

	// Existing are families in Kafka topics that others own. Each Topic is the whole name, which may be any that Kafka
	// allows and gets no prefix from Namespace. It is never created or altered. They come before Families.
	//
	// In the default namespace, a topic such as "order_events" needs no entry to be read and written under that name.
	Existing []Family

	// GroupIDs gives a group, by its name, the ID of a consumer group that another client created. The group continues
	// from that consumer group's offsets. In the default namespace a group's ID is its name already.
	GroupIDs map[string]string

	// Partitions is the number of partitions of a new Kafka topic for events. Unset is 6.
	Partitions int

	// Replicas is the replication factor of a new topic. Unset is 3, or the number of brokers if that
	// is less.
	Replicas int

	// NoCreateTopics leaves the creation of all topics to an administrator.
	NoCreateTopics bool

	// MaxBodyBytes is the largest body to send. Unset is 1,000,000, which fits Kafka's own default.
	MaxBodyBytes int

	// ConnectTimeout bounds the attempt on each broker. Unset is 5 seconds.
	ConnectTimeout time.Duration

	// SessionTimeout is how long a group waits for a silent member before others get its partitions.
	// Unset is 10 seconds, or 15 for an ordered group. Brokers allow from 6 seconds to 30 minutes, unless
	// they are set otherwise.
	SessionTimeout time.Duration

	// RebalanceTimeout is how long deliveries have to be settled when their partition must go to
	// another member. Unset is 30 seconds.
	RebalanceTimeout time.Duration

	// DiscoveryInterval is how often to look for the subscriptions' new topics and partitions. Unset is
	// 2 seconds.
	DiscoveryInterval time.Duration
}

// Family is a set of topics that share one Kafka topic, and so one order for each key.
type Family struct {
	Pattern string // such as "post.*"
	Topic   string // Kafka's name for it, such as "posts", which is not escaped
}

// Mechanism is a SASL mechanism.
type Mechanism string

// The SASL mechanisms.
const (
	Plain       Mechanism = "PLAIN"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
	OAuthBearer Mechanism = "OAUTHBEARER"
)

// Compression is a way to compress a batch of records.
type Compression string

// The kinds of compression.
const (
	Gzip   Compression = "gzip"
	Snappy Compression = "snappy"
	LZ4    Compression = "lz4"
	Zstd   Compression = "zstd"
)

var codecs = map[Compression]protocol.Attributes{
	"": 0, Gzip: protocol.Gzip, Snappy: protocol.Snappy, LZ4: protocol.Lz4, Zstd: protocol.Zstd,
}

const (
	defaultNamespace = "holdfast"
	defaultMaxBody   = limits.KafkaMaxBody
	defaultReplicas  = 3
)

// String describes c without its secrets.
func (c Config) String() string {
	type plain Config // has no String method
	hasTLS := c.TLS != nil
	c.URLs, c.TLS = endpoint.Redact(c.URLs), nil
	return fmt.Sprintf("%+v (own TLS settings: %t)", plain(c), hasTLS)
}

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return c.String() }

// LogValue is String, for [log/slog].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// resolve checks c, and returns it with its defaults and the way to its brokers.
func (c Config) resolve() (Config, dialer, error) {
	d, urlErr := newDialer(c)
	namespace, namespaceErr := endpoint.Namespace(c.Namespace)
	c.Namespace, c.Families = namespace, slices.Clone(c.Families)
	c.Existing, c.GroupIDs = slices.Clone(c.Existing), maps.Clone(c.GroupIDs)
	errs := []error{urlErr, namespaceErr, newNames(c).checkFamilies(), checkGroupIDs(c.GroupIDs)}
	refuse := func(bad bool, format string, value any) {
		if bad {
			errs = append(errs, fmt.Errorf(format, value))
		}
	}
	_, known := codecs[c.Compression]
	refuse(!known, `the Compression %q must be "gzip", "snappy", "lz4" or "zstd"`, c.Compression)
	refuse(c.Partitions < 0 || c.Partitions > 10_000, "Partitions is %d; it must be from 1 to 10,000", c.Partitions)
	refuse(c.Replicas < 0 || c.Replicas > math.MaxInt16, "Replicas is %d; it must be from 1 to 32,767", c.Replicas)
	refuse(c.NoCreateTopics && c.Partitions != 0, "Partitions is %d, but NoCreateTopics leaves it no use", c.Partitions)
	refuse(c.NoCreateTopics && c.Replicas != 0, "Replicas is %d, but NoCreateTopics leaves it no use", c.Replicas)
	refuse(c.MaxBodyBytes < 0 || c.MaxBodyBytes > 64<<20, "MaxBodyBytes is %d; it must be from 1 to 64 MiB", c.MaxBodyBytes)
	refuse(c.ConnectTimeout < 0, "ConnectTimeout is %v; it cannot be negative", c.ConnectTimeout)
	refuse(c.SessionTimeout != 0 && (c.SessionTimeout < 2*time.Second || c.SessionTimeout > time.Hour), "SessionTimeout is %v; it must be from 2 seconds to an hour", c.SessionTimeout)
	refuse(c.RebalanceTimeout < 0, "RebalanceTimeout is %v; it cannot be negative", c.RebalanceTimeout)
	refuse(c.DiscoveryInterval != 0 && c.DiscoveryInterval < 100*time.Millisecond, "DiscoveryInterval is %v; it must be at least 100 ms", c.DiscoveryInterval)

	c.Partitions = cmp.Or(c.Partitions, 6)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, defaultMaxBody)
	c.RebalanceTimeout = cmp.Or(c.RebalanceTimeout, 30*time.Second)
	c.DiscoveryInterval = cmp.Or(c.DiscoveryInterval, 2*time.Second)
	return c, d, errors.Join(errs...)
}
