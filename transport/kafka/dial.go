package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/internal/driver/socket"
)

// dialer opens connections. They speak through kafka-go's protocol package and not its Client, whose
// pool routes by stale metadata, hides why a login failed, and has one request at a time on a connection.
type dialer struct {
	seeds    []string
	tls      *tls.Config // nil for none
	login    *account    // nil for none
	clientID string
	timeout  time.Duration
}

// protocols has what each scheme says of a listener. The last four are Kafka's own names for its security protocols.
var protocols = map[string]struct{ tls, needsLogin, noLogin bool }{
	"kafka": {}, "kafkas": {tls: true},
	"plaintext": {noLogin: true}, "ssl": {tls: true, noLogin: true},
	"sasl_plaintext": {needsLogin: true}, "sasl_ssl": {tls: true, needsLogin: true},
}

func newDialer(c Config) (dialer, error) {
	d := dialer{clientID: cmp.Or(c.Namespace, defaultNamespace), timeout: cmp.Or(c.ConnectTimeout, 5*time.Second)}
	schemes := slices.Sorted(maps.Keys(protocols))
	if c.TLS != nil { // an address with no scheme has the first
		schemes[0], schemes[1] = schemes[1], schemes[0]
	}
	var first *url.URL
	var err error
	d.seeds, err = endpoint.ParseAll(c.URLs, schemes, func(u *url.URL) (string, error) {
		switch first = cmp.Or(first, u); {
		case u.Path != "" && u.Path != "/" || u.RawQuery != "":
			return "", errors.New("a Kafka URL has no path or parameters")
		case u.Scheme != first.Scheme || u.User.String() != first.User.String():
			return "", errors.New("the scheme, user and password must be those of the first URL")
		case !protocols[u.Scheme].tls && c.TLS != nil:
			return "", errors.New("TLS is set, but the URL is plain; use kafkas://, SSL:// or SASL_SSL://")
		}
		return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "9092")), nil
	})
	if err != nil {
		return d, err
	}
	listener, name := protocols[first.Scheme], strings.ToUpper(first.Scheme)
	if listener.tls {
		d.tls = cmp.Or(c.TLS.Clone(), &tls.Config{})
	}
	switch d.login, err = newAccount(c, first.User); {
	case err != nil:
	case listener.needsLogin && d.login == nil:
		err = fmt.Errorf("%s:// needs Credentials, or a user and a password in the URLs", name)
	case listener.noLogin && d.login != nil:
		err = fmt.Errorf("a login is set, but %s:// has none; use SASL_%[1]s://", name)
	}
	return d, err
}

// dial returns a connection that is logged in. Its goroutines are among workers.
func (d dialer) dial(ctx context.Context, addr string, workers *sync.WaitGroup) (*conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, d.timeout, fmt.Errorf("%w: ConnectTimeout is %v", errTimedOut, d.timeout))
	defer cancel()
	dialled, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	tcp := socket.Meter(dialled)
	stream, err := d.secure(ctx, tcp, addr)
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	c := newConn(tcp, stream, d.clientID, workers)
	offer, err := greet[*apiversions.Response](ctx, c, &apiversions.Request{})
	if err == nil {
		c.versions, err = chooseVersions(offer)
	}
	if err == nil && d.login != nil {
		err = c.logIn(ctx, d.login)
	}
	if err != nil {
		c.close(err)
		return nil, asAlert(err)
	}
	return c, nil
}

func (d dialer) secure(ctx context.Context, tcp net.Conn, addr string) (net.Conn, error) {
	if d.tls == nil {
		return tcp, nil
	}
	cfg := d.tls.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(addr)
	}
	stream := tls.Client(tcp, cfg)
	switch err := stream.HandshakeContext(ctx); {
	case err == nil:
		return stream, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("TLS handshake: %w", context.Cause(ctx))
	case hungUp(err):
		return nil, fmt.Errorf("the broker hung up at the TLS handshake, which may mean a port without TLS, or a missing or untrusted client certificate: %w", err)
	case is[*net.OpError](err): // an alert, which Kafka 2.4 sends in a form that cannot be read
		return nil, refusedTLS(err)
	default:
		return nil, loginError{fmt.Errorf("TLS handshake: %w", err)}
	}
}

// asAlert names a TLS alert. With TLS 1.3 a broker refuses a client's certificate after the handshake.
func asAlert(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return refusedTLS(err)
	}
	return err
}

func refusedTLS(err error) error {
	return loginError{fmt.Errorf("the broker refused the TLS connection, which may mean a missing or untrusted client certificate: %w", err)}
}

// greet makes one of the requests that set a connection up. ConnectTimeout bounds them all, through ctx.
func greet[R protocol.Message](ctx context.Context, c *conn, request protocol.Message) (answer R, err error) {
	deadline, _ := ctx.Deadline()
	e, err := c.send(request, time.Until(deadline)+time.Second)
	if err != nil {
		return answer, err
	}
	return await[R](ctx, e)
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}
