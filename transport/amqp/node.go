package amqp

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/driver/login"
)

// node is one checked URL.
type node struct {
	uri       amqp091.URI // holds the password
	tls       *tls.Config
	timeout   time.Duration
	heartbeat time.Duration
	frameMax  int // 0 leaves it to the broker
	crashes   *crashes

	credentials *login.Source // nil if the URL has them
	grant       *login.Grant  // what they gave for one connection
	problem     func(error)
}

// minFrame is the least frame_max that RabbitMQ takes from 4.1.
const minFrame = 8192

var (
	tlsParameters   = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}
	otherParameters = []string{"auth_mechanism", "channel_max", "connection_timeout", "frame_max", "heartbeat"}

	// The Erlang client takes these. With the values here, each asks for what Go's TLS does anyway.
	impliedByTLS = map[string][]string{"verify": {"verify_peer"}, "fail_if_no_peer_cert": {"true", "false"}, "customize_hostname_check": {"https"}}
)

func (c Config) node(u *url.URL) (node, error) {
	if err := c.checkParameters(u.Query(), u.Scheme == "amqps"); err != nil {
		return node{}, err
	}
	uri, err := amqp091.ParseURI(u.String())
	if err != nil {
		return node{}, errors.New("heartbeat, connection_timeout and channel_max must be whole numbers, and the URL can have no spaces")
	}
	switch {
	case len(uri.Vhost) > maxShortString:
		return node{}, fmt.Errorf("the vhost is %d bytes; the limit is %d", len(uri.Vhost), maxShortString)
	case uri.ConnectionTimeout < 0:
		return node{}, errors.New("connection_timeout cannot be negative")
	}
	if c.Credentials != nil {
		switch password, _ := u.User.Password(); {
		case password != "":
			return node{}, errors.New("a password is in the URL and Credentials is set; keep one")
		case slices.ContainsFunc(uri.AuthMechanism, func(m string) bool { return strings.EqualFold(m, "external") }):
			return node{}, errors.New("auth_mechanism=external logs in by certificate, and Credentials is set; keep one")
		}
		uri.Username, uri.Password = u.User.Username(), "" // not the client's default of guest
	}
	frameMax, err := strconv.Atoi(cmp.Or(u.Query().Get("frame_max"), "0"))
	if err != nil || frameMax != 0 && frameMax < minFrame {
		return node{}, fmt.Errorf("frame_max must be a whole number of at least %d, or 0 for the broker's own", minFrame)
	}
	seconds, _ := strconv.Atoi(u.Query().Get("heartbeat")) // ParseURI has checked it, but keeps it to itself
	return node{
		uri: uri, crashes: new(crashes), tls: c.TLS.Clone(), frameMax: frameMax,
		timeout:   cmp.Or(c.ConnectTimeout, time.Duration(uri.ConnectionTimeout)*time.Millisecond, 5*time.Second),
		heartbeat: cmp.Or(c.Heartbeat, time.Duration(seconds)*time.Second, 6*time.Second),
	}, nil
}

// checkParameters refuses what the client would ignore without a word.
func (c Config) checkParameters(query url.Values, secure bool) error {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		values, implied := impliedByTLS[name]
		switch forTLS := slices.Contains(tlsParameters, name); {
		case implied && slices.Contains(values, query.Get(name)) && secure:
		case implied && !secure:
			return fmt.Errorf("%s is for TLS, but the URL is not amqps://", name)
		case implied:
			return fmt.Errorf("%s must be %s; the server's certificate is always checked, unless Config.TLS says otherwise", name, strings.Join(values, " or "))
		case name == "depth", name == "password", name == "server_name_indication" && query.Get(name) == "disable":
			return fmt.Errorf("this %s parameter has no counterpart in a URL here; set Config.TLS instead", name)
		case !forTLS && !slices.Contains(otherParameters, name):
			return fmt.Errorf("unknown parameter %.40q; the known ones are %s", name, strings.Join(slices.Concat(otherParameters, tlsParameters), ", "))
		case forTLS && !secure:
			return fmt.Errorf("%s is for TLS, but the URL is not amqps://", name)
		case forTLS && c.TLS != nil, name == "heartbeat" && c.Heartbeat != 0, name == "connection_timeout" && c.ConnectTimeout != 0:
			return fmt.Errorf("%s is in the URL and its counterpart is in Config; keep one", name)
		}
	}
	for _, mechanism := range query["auth_mechanism"] {
		if !slices.Contains([]string{"plain", "amqplain", "external"}, strings.ToLower(mechanism)) {
			return fmt.Errorf("auth_mechanism %.40q must be plain, amqplain or external", mechanism)
		}
	}
	switch {
	case c.TLS != nil && !secure:
		return errors.New("TLS is set, but the URL is not amqps://")
	case query.Has("certfile") != query.Has("keyfile"):
		return errors.New("certfile and keyfile go together")
	case query.Get("heartbeat") == "0":
		return errors.New("heartbeat cannot be 0: a silent link would never be noticed; leave it out, or give a number of seconds")
	}
	return nil
}

// String names the node without its password.
func (n node) String() string {
	if n.uri.Username == "" {
		return fmt.Sprintf("%s (vhost %q)", n.address(), n.uri.Vhost)
	}
	return fmt.Sprintf("%s (vhost %q, user %q)", n.address(), n.uri.Vhost, n.uri.Username)
}

func (n node) address() string { return net.JoinHostPort(n.uri.Host, strconv.Itoa(n.uri.Port)) }

// logins returns the ways to log in that the URL allows.
func (n node) logins(properties amqp091.Table) []amqp091.Authentication {
	mechanisms := n.uri.AuthMechanism
	if len(mechanisms) == 0 {
		mechanisms = []string{"plain", "amqplain"} // the first that the broker offers
	}
	known := map[string]amqp091.Authentication{"plain": n.uri.PlainAuth(), "amqplain": n.uri.AMQPlainAuth(), "external": &amqp091.ExternalAuth{}}
	var logins []amqp091.Authentication
	for _, name := range mechanisms {
		logins = append(logins, explainedLogin{known[strings.ToLower(name)], properties})
	}
	return logins
}

// explainedLogin asks the broker to say when it refuses a login. Otherwise the broker hangs up after
// three seconds, which looks like any other lost connection. The client overwrites the capabilities
// just before it calls Response, so that is the one place to add to them.
type explainedLogin struct {
	amqp091.Authentication
	properties amqp091.Table
}

func (l explainedLogin) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp091.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}
