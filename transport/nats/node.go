package nats

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/driver/socket"
)

// node is one checked URL.
type node struct {
	scheme         string // "nats", "ws" or "wss"
	addr           string
	path           string      // of a WebSocket, behind a proxy
	tls            *tls.Config // nil for a plain URL
	files          tlsFiles
	handshakeFirst bool
	secrets        secrets
}

// tlsFiles are the paths of PEM files, which only a URL's parameters give.
type tlsFiles struct{ ca, cert, key string }

// schemes begins with that of an address which has none.
func (c Config) schemes() []string {
	if c.TLS != nil || c.HandshakeFirst {
		return []string{"tls", "nats", "ws", "wss"}
	}
	return []string{"nats", "tls", "ws", "wss"}
}

// adopt takes a URL's parameters into c. They are those of every URL.
func (c *Config) adopt(u *url.URL) (*url.URL, error) {
	settings := map[string]*string{
		"domain": &c.Domain, "inbox_prefix": &c.InboxPrefix, "credentials_file": &c.CredentialsFile, "nkey_file": &c.NKeyFile,
		"ca_file": &c.files.ca, "cert_file": &c.files.cert, "key_file": &c.files.key,
	}
	for name, values := range u.Query() {
		switch setting := settings[name]; {
		case name == "handshake_first":
			on, err := strconv.ParseBool(values[0])
			if err != nil {
				return nil, errors.New("handshake_first must be true or false")
			}
			c.HandshakeFirst = c.HandshakeFirst || on
		case name == "stream":
			c.Streams = slices.Concat(c.Streams, values)
		case setting == nil: // it is not quoted, since it may be a part of a password
			return nil, errors.New("the only parameters of a NATS URL are ca_file, cert_file, credentials_file, domain, handshake_first, " +
				"inbox_prefix, key_file, nkey_file and stream")
		case len(values) > 1 || *setting != "" && *setting != values[0]:
			return nil, fmt.Errorf("%s is given twice, or differs from another URL's or from the Config's", name)
		default:
			*setting = values[0]
		}
	}
	return u, nil
}

func (c Config) node(u *url.URL) (node, error) {
	password, hasPassword := u.User.Password()
	secure, webSocket := u.Scheme == "tls" || u.Scheme == "wss", u.Scheme == "ws" || u.Scheme == "wss"
	switch {
	case strings.Trim(u.Path, "/") != "" && !webSocket:
		return node{}, errors.New("a NATS URL has no path, unless it is ws:// or wss://")
	case c.TLS != nil && !secure:
		return node{}, errors.New("TLS is set, but the URL is not tls:// or wss://; change its scheme, or leave TLS unset")
	case c.files != (tlsFiles{}) && !secure:
		return node{}, errors.New("ca_file, cert_file or key_file is given, but the URL is not tls:// or wss://")
	case (c.files.cert == "") != (c.files.key == ""):
		return node{}, errors.New("cert_file and key_file go together")
	case c.HandshakeFirst && !secure:
		return node{}, errors.New("HandshakeFirst is set, but the URL is not tls://")
	case u.User != nil && c.Token+c.CredentialsFile+c.NKeyFile != "":
		return node{}, errors.New("the URL has a login, and Token, CredentialsFile or NKeyFile is set too; keep one")
	case hasPassword && c.Credentials != nil:
		return node{}, errors.New("the URL has a password, and Credentials is set too; keep one")
	}
	port := cmp.Or(u.Port(), map[string]string{"ws": "80", "wss": "443"}[u.Scheme], "4222")
	n := node{scheme: "nats", addr: net.JoinHostPort(u.Hostname(), port), files: c.files, handshakeFirst: c.HandshakeFirst, secrets: secrets{
		user: u.User.Username(), password: password, hasPassword: hasPassword,
		token: c.Token, credentialFile: c.CredentialsFile, nkeyFile: c.NKeyFile,
	}}
	if webSocket { // its handshake always comes first
		n.scheme, n.path, n.handshakeFirst = u.Scheme, u.EscapedPath(), false
	}
	if secure {
		n.tls = cmp.Or(c.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	}
	return n, nil
}

// String names the node without its secrets.
func (n node) String() string { return n.addr }

// dial connects and logs in. The client gets one socket and never reconnects, so it buffers nothing.
func (n node) dial(ctx context.Context, t *Transport, handlers ...natsgo.Option) (*natsgo.Conn, *socket.Conn, error) {
	asking, cancel := context.WithTimeout(ctx, t.cfg.ConnectTimeout)
	defer cancel()
	id, err := n.secrets.identity(asking, t.login)
	if err != nil {
		return nil, nil, fmt.Errorf("connect to %s: %w", n, err)
	}
	conn, sock, err := n.connect(ctx, t.cfg, append(handlers, id.option))
	if err != nil {
		if id.grant != nil && isRefusal(err) {
			t.login.Refused(id.grant)
		}
		return nil, nil, fmt.Errorf("connect to %s: %w", n, id.explain(err))
	}
	return conn, sock, nil
}

func (n node) connect(ctx context.Context, cfg Config, options []natsgo.Option) (*natsgo.Conn, *socket.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, cfg.ConnectTimeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", n.addr)
	if err != nil {
		return nil, nil, err
	}
	sock := socket.New(tcp)
	options = append(options,
		natsgo.Name(cfg.Namespace), natsgo.SetCustomDialer(dialled{sock}), natsgo.SkipHostLookup(), natsgo.Timeout(cfg.ConnectTimeout),
		natsgo.NoReconnect(), natsgo.ReconnectBufSize(-1), natsgo.CustomInboxPrefix(cfg.InboxPrefix),
		natsgo.PingInterval(0), // the client's pings take a busy link for a dead one; see keepAlive
	)
	if n.tls != nil {
		options = append(options, natsgo.Secure(n.tls))
	}
	if n.files.ca != "" {
		options = append(options, natsgo.RootCAs(n.files.ca))
	}
	if n.files.cert != "" {
		options = append(options, natsgo.ClientCert(n.files.cert, n.files.key))
	}
	if n.path != "" {
		options = append(options, natsgo.ProxyPath(n.path))
	}
	if n.handshakeFirst {
		options = append(options, natsgo.TLSHandshakeFirst())
	}
	keep := context.AfterFunc(ctx, func() { _ = sock.Close() }) // the client takes no context
	conn, err := natsgo.Connect((&url.URL{Scheme: n.scheme, Host: n.addr}).String(), options...)
	if !keep() {
		err = fmt.Errorf("no answer within %v", cfg.ConnectTimeout)
	}
	if err != nil {
		_ = sock.Close()
		if conn != nil {
			conn.Close()
		}
		if n.tls != nil && n.scheme == "nats" && !n.handshakeFirst && sock.Received() == 0 {
			err = fmt.Errorf("%w; if the server has handshake_first, set HandshakeFirst", err)
		}
		return nil, nil, err
	}
	return conn, sock, nil
}

// dialled hands the client a connection that is open already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
