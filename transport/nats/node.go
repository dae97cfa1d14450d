package nats

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/driver/socket"
)

// node is one checked URL.
type node struct {
	addr           string
	tls            *tls.Config // nil for a plain URL
	handshakeFirst bool
	secrets        secrets
}

// adopt takes a URL's parameters into c. They are those of every URL.
func (c *Config) adopt(u *url.URL) (*url.URL, error) {
	settings := map[string]*string{
		"domain": &c.Domain, "inbox_prefix": &c.InboxPrefix, "credentials_file": &c.CredentialsFile, "nkey_file": &c.NKeyFile,
	}
	for name, values := range u.Query() {
		switch setting := settings[name]; {
		case name == "handshake_first":
			on, err := strconv.ParseBool(values[0])
			if err != nil {
				return nil, errors.New("handshake_first must be true or false")
			}
			c.HandshakeFirst = c.HandshakeFirst || on
		case setting == nil: // it is not quoted, since it may be a part of a password
			return nil, errors.New("the only parameters of a NATS URL are credentials_file, domain, handshake_first, inbox_prefix and nkey_file")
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
	switch {
	case strings.Trim(u.Path, "/") != "":
		return node{}, errors.New("a NATS URL has no path")
	case c.TLS != nil && u.Scheme != "tls":
		return node{}, errors.New("TLS is set, but the URL is not tls://")
	case c.HandshakeFirst && u.Scheme != "tls":
		return node{}, errors.New("HandshakeFirst is set, but the URL is not tls://")
	case u.User != nil && c.Token+c.CredentialsFile+c.NKeyFile != "":
		return node{}, errors.New("the URL has a login, and Token, CredentialsFile or NKeyFile is set too; keep one")
	case hasPassword && c.Credentials != nil:
		return node{}, errors.New("the URL has a password, and Credentials is set too; keep one")
	}
	n := node{addr: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "4222")), handshakeFirst: c.HandshakeFirst, secrets: secrets{
		user: u.User.Username(), password: password, hasPassword: hasPassword,
		token: c.Token, credentialFile: c.CredentialsFile, nkeyFile: c.NKeyFile,
	}}
	if u.Scheme == "tls" {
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
	if n.handshakeFirst {
		options = append(options, natsgo.TLSHandshakeFirst())
	}
	keep := context.AfterFunc(ctx, func() { _ = sock.Close() }) // the client takes no context
	conn, err := natsgo.Connect("nats://"+n.addr, options...)
	if !keep() {
		err = fmt.Errorf("no answer within %v", cfg.ConnectTimeout)
	}
	if err != nil {
		_ = sock.Close()
		if conn != nil {
			conn.Close()
		}
		if n.tls != nil && !n.handshakeFirst && sock.Received() == 0 {
			err = fmt.Errorf("%w; if the server has handshake_first, set HandshakeFirst", err)
		}
		return nil, nil, err
	}
	return conn, sock, nil
}

// dialled hands the client a connection that is open already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
