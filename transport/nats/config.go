package nats

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// Config says where NATS is and how to use it. Only URLs is required. It prints and logs without its
// passwords and token.
type Config struct {
	// URLs are tried in order at each connect: nats://user:password@host:port, nats://token@host:port or
	// host:port, with tls:// for TLS and ws:// or wss:// for WebSocket. An entry may be a list with commas. They
	// must lead to the same server or cluster, or to a standby for it.
	//
	// URL parameters can replace settings: ?stream=, domain=, inbox_prefix=, handshake_first=true, credentials_file=
	// and nkey_file=, and for TLS ca_file=, cert_file= and key_file=. A parameter in any URL applies to all of them.
	URLs []string

	// Namespace begins each stream's name and each subject, which keeps two systems in one account
	// apart. Unset is "holdfast".
	Namespace string

	// Streams names up to 32 existing streams that others own, such as "ORDERS". A topic that is one of their
	// subjects is read and written there, under that subject, and their settings are never changed. Other topics
	// stay in the namespace, whose own streams are then made on first use.
	Streams []string

	// TLS is for tls:// and wss:// URLs. With a client certificate it is mutual TLS.
	TLS *tls.Config

	// HandshakeFirst begins with the TLS handshake, for a server that has handshake_first.
	HandshakeFirst bool

	// Credentials is called for the login at each connect. If it or the URL gives a user, the secret is a password.
	// Otherwise the secret's format decides what it is: the text of a .creds file, a user's JWT, an NKey seed, or else
	// a token.
	Credentials transport.CredentialsFunc

	// CredentialsFile is the path of a .creds file, with a user's JWT and seed. It is read at each
	// connect.
	CredentialsFile string

	// NKeyFile is the path of a user's NKey seed. It is read at each connect. Together with Credentials or
	// CredentialsFile, it signs for the JWT that they supply.
	NKeyFile string

	// Token logs in to a server that asks for one.
	Token string

	// Domain is the JetStream domain that keeps the streams, as when the URLs lead to a leaf node. Unset is the
	// server's own.
	Domain string

	// InboxPrefix begins every subject that the transport subscribes to, for an account that may not subscribe
	// to all of _INBOX. The members of a group need the same one. Unset is "_INBOX".
	InboxPrefix string

	// Replicas is how many servers keep each stream, up to 5. Unset is 1 for a new stream, and accepts
	// an existing one as it is.
	Replicas int

	// MaxStreamEvents and MaxStreamBytes limit the events that some group has yet to acknowledge.
	// Beyond them, Publish fails with [transport.ErrQuota]. Unset is no limit for a new stream, and
	// accepts an existing one as it is. If the account requires a byte limit, unset is a share of its storage.
	// A new stream of delayed events gets MaxStreamBytes too.
	MaxStreamEvents, MaxStreamBytes int64

	// MaxDeadLetterBytes limits the dead letters of all groups together, in the same way.
	MaxDeadLetterBytes int64

	// MaxBodyBytes is the largest body to send. Unset is 1 MiB, the default of the server's
	// max_payload, which counts the headers too.
	MaxBodyBytes int

	// ConnectTimeout bounds the attempt on each URL. Unset is 5 seconds.
	ConnectTimeout time.Duration

	// Heartbeat is the time between pings. A silent network link is noticed within three heartbeats. A link that is
	// transferring data counts as alive. Unset is 2.5 seconds.
	Heartbeat time.Duration

	// AckTimeout is how long the deliveries of a lost member wait before they come again, and the term
	// of its lease on an ordered group's partitions. It does not limit a handler: a live member extends
	// it. Unset is 10 seconds.
	AckTimeout time.Duration

	files tlsFiles
}

// String describes c without its secrets.
func (c Config) String() string {
	type plain Config // has no String method
	hasTLS, hasCredentials := c.TLS != nil, c.Credentials != nil
	c.URLs, c.TLS, c.Credentials = endpoint.Redact(c.URLs), nil, nil
	if c.Token != "" {
		c.Token = "(set)"
	}
	for _, path := range []*string{&c.CredentialsFile, &c.NKeyFile} {
		if isSecret(*path) {
			*path = "(not a path)"
		}
	}
	return fmt.Sprintf("%+v (own TLS settings: %t, Credentials: %t)", plain(c), hasTLS, hasCredentials)
}

// GoString is String, for the %#v verb.
func (c Config) GoString() string { return c.String() }

// LogValue is String, for [log/slog].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// resolve checks c, and returns it with its defaults and the nodes that it names.
func (c Config) resolve() (Config, []node, error) {
	var nodes []node
	schemes := c.schemes()
	_, urlErr := endpoint.ParseAll(c.URLs, schemes, c.adopt)
	if urlErr == nil {
		nodes, urlErr = endpoint.ParseAll(c.URLs, schemes, c.node)
	}
	c.InboxPrefix = cmp.Or(c.InboxPrefix, defaultInbox)
	namespace, namespaceErr := endpoint.Namespace(c.Namespace)
	errs := []error{urlErr, namespaceErr}
	refuse := func(bad bool, format string, values ...any) {
		if bad {
			errs = append(errs, fmt.Errorf(format, values...))
		}
	}
	refuse(namespace == defaultInbox, "the Namespace %q is reserved by NATS", namespace)
	refuse(c.Token != "" && c.CredentialsFile != "", "both Token and CredentialsFile are set; keep one")
	refuse(c.Token != "" && c.NKeyFile != "", "NKeyFile is set beside Token; keep one")
	refuse(c.Token+c.CredentialsFile != "" && c.Credentials != nil, "Credentials is set beside Token or CredentialsFile; keep one")
	refuse(isSecret(c.CredentialsFile), "CredentialsFile must be the path of the file, not its contents")
	refuse(isSecret(c.NKeyFile), "NKeyFile must be the path of the file, not its contents")
	refuse(c.Domain != "" && (!isPlainSubject(c.Domain) || strings.Contains(c.Domain, ".") || len(c.Domain) > maxAddress),
		"the Domain %.80q must be one word of a subject, with no wildcard", c.Domain)
	first, _, _ := strings.Cut(c.InboxPrefix, ".")
	refuse(!isPlainSubject(c.InboxPrefix) || len(c.InboxPrefix) > maxAddress/2 || first == namespace || strings.HasPrefix(first, "$"),
		"the InboxPrefix %.80q must be a subject of up to %d bytes with no wildcard or ~, that begins with neither $ nor the Namespace", c.InboxPrefix, maxAddress/2)
	c.Streams = slices.Compact(slices.Sorted(slices.Values(c.Streams)))
	refuse(len(c.Streams) > maxJoined, "Streams has %d names; the limit is %d", len(c.Streams), maxJoined)
	for _, name := range c.Streams {
		odd := strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) || strings.ContainsRune(`.*>/\`, r) })
		refuse(name == "" || odd || len(name) > maxAddress, "Streams has %.80q, which is no stream's name: one has no dot, wildcard, slash or space", name)
		refuse(names{namespace}.isOwn(name), "Streams has %q, which is a stream of the Namespace itself; leave it out, or set another Namespace", name)
	}
	refuse(c.Replicas < 0 || c.Replicas > 5, "Replicas is %d; it must be from 1 to 5", c.Replicas)
	refuse(c.MaxStreamEvents < 0, "MaxStreamEvents is %d; it cannot be negative", c.MaxStreamEvents)
	refuse(c.MaxStreamBytes < 0, "MaxStreamBytes is %d; it cannot be negative", c.MaxStreamBytes)
	refuse(c.MaxDeadLetterBytes < 0, "MaxDeadLetterBytes is %d; it cannot be negative", c.MaxDeadLetterBytes)
	refuse(c.MaxBodyBytes < 0 || c.MaxBodyBytes > 64<<20, "MaxBodyBytes is %d; it must be from 1 to NATS's limit of 64 MiB", c.MaxBodyBytes)
	refuse(c.ConnectTimeout < 0, "ConnectTimeout is %v; it cannot be negative", c.ConnectTimeout)
	refuse(c.Heartbeat != 0 && c.Heartbeat < 100*time.Millisecond || c.Heartbeat > time.Hour, "the Heartbeat is %v; it must be from 100 ms to an hour", c.Heartbeat)
	refuse(c.AckTimeout != 0 && c.AckTimeout < time.Second || c.AckTimeout > time.Hour, "AckTimeout is %v; it must be from a second to an hour", c.AckTimeout)

	c.Namespace = namespace
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, limits.NATSMaxPayload)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 5*time.Second)
	c.Heartbeat = cmp.Or(c.Heartbeat, 2500*time.Millisecond)
	c.AckTimeout = cmp.Or(c.AckTimeout, 10*time.Second)
	return c, nodes, errors.Join(errs...)
}
