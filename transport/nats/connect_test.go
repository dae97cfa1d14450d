package nats_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

const secret = "s3cret"

func (r *rig) works() {
	r.Helper()
	tr := r.open()
	c := r.join(tr, "", "n")
	r.send(tr, "n", "a")
	r.ack(r.expect(c, "a"))
}

func (r *rig) isRefused(parts ...string) {
	r.Helper()
	err := r.open().Publish(r.ctx, text("n", "a"))
	check.Is(r, err, transport.ErrUnavailable, transport.ErrNotSent)
	check.Names(r, err, parts...)
	hasNoSecret(r, fmt.Sprint(err))
}

func hasNoSecret(t testing.TB, text string) {
	t.Helper()
	if strings.Contains(text, secret) {
		t.Errorf("a secret is in %q", text)
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	t.Parallel()
	good := []string{"nats://127.0.0.1:1"}
	for name, cfg := range map[string]nats.Config{
		"URLs":                      {},
		"nats://":                   {URLs: []string{"amqp://u:" + secret + "@127.0.0.1"}},
		"parameters":                {URLs: []string{"nats://127.0.0.1?token=" + secret}},
		"tls://":                    {URLs: good, TLS: &tls.Config{}},
		"has a login":               {URLs: []string{"nats://u:" + secret + "@127.0.0.1"}, Token: secret},
		"keep one":                  {URLs: good, Token: secret, CredentialsFile: "f"},
		"not its contents":          {URLs: good, CredentialsFile: "-----BEGIN " + secret},
		"NKeyFile must be":          {URLs: good, NKeyFile: newKey(t, nkeys.CreateUser).seed},
		"NKeyFile is set":           {URLs: good, NKeyFile: "f", Token: secret},
		"Credentials is set beside": {URLs: good, Token: secret, Credentials: supply(transport.Credentials{})},
		"has a password":            {URLs: []string{"nats://u:" + secret + "@127.0.0.1"}, Credentials: supply(transport.Credentials{})},
		"HandshakeFirst":            {URLs: good, HandshakeFirst: true},
		"true or false":             {URLs: []string{"tls://127.0.0.1?handshake_first=" + secret}},
		"differs":                   {URLs: []string{"nats://127.0.0.1?domain=a", "nats://127.0.0.1?domain=b"}},
		"Domain":                    {URLs: []string{"nats://127.0.0.1?domain=a.%3E"}},
		"InboxPrefix":               {URLs: good, InboxPrefix: "holdfast.event"},
		"Namespace":                 {URLs: good, Namespace: "a.b"},
		"no stream's name":          {URLs: good, Streams: []string{"order.placed"}},
		"the Namespace itself":      {URLs: good, Streams: []string{"holdfast"}},
		"go together":               {URLs: []string{"tls://127.0.0.1?cert_file=c"}},
		"has no path":               {URLs: []string{"nats://127.0.0.1/a"}},
		"Replicas":                  {URLs: good, Replicas: 6},
		"MaxStreamEvents":           {URLs: good, MaxStreamEvents: -1},
		"MaxStreamBytes":            {URLs: good, MaxStreamBytes: -1},
		"MaxDeadLetterBytes":        {URLs: good, MaxDeadLetterBytes: -1},
		"MaxBodyBytes":              {URLs: good, MaxBodyBytes: 1 << 30},
		"ConnectTimeout":            {URLs: good, ConnectTimeout: -1},
		"Heartbeat":                 {URLs: good, Heartbeat: 5},
		"AckTimeout":                {URLs: good, AckTimeout: time.Millisecond},
	} {
		_, err := nats.New(cfg)
		check.Names(t, err, name)
		hasNoSecret(t, fmt.Sprintf("%v %v %+v %#v %v", err, cfg, cfg, cfg, cfg.LogValue()))
	}
}

func TestAPasswordLogsIn(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.Username, o.Password = "app", secret+"/,@" })
	r.isRefused("needs a password")
	r.cfg.URLs = []string{"nats://app:" + secret + "@" + r.server.Addr()}
	r.isRefused("wrong user name or password", r.server.Addr())
	r.cfg.URLs = []string{"nats://" + faultnet.DeadAddr(t), "nats://app:" + secret + "%2F,%40@" + r.server.Addr()}
	r.works()
	hasNoSecret(t, fmt.Sprintf("%v %#[1]v", r.open()))
}

func TestATokenLogsIn(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) { o.Authorization = secret })
	r.cfg.Token = secret + "x"
	r.isRefused("wrong token")
	r.cfg.Token = secret
	r.works()
	r.cfg = nats.Config{URLs: []string{"nats://" + secret + "@" + r.server.Addr()}}
	r.works()
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certs, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	start := func(clients tls.ClientAuthType) *rig {
		r := newRig(t, func(o *server.Options) {
			o.TLSConfig, o.TLSTimeout = certs.ServerConfig(), 30
			o.TLSConfig.ClientAuth = clients
		})
		r.cfg.URLs = []string{"tls://" + r.server.Addr()}
		return r
	}
	r := start(tls.NoClientCert)
	r.isRefused("certificate")
	r.cfg.TLS = certs.ClientConfig()
	r.works()

	r = start(tls.RequireAndVerifyClientCert)
	r.cfg.TLS = certs.ClientConfig()
	r.isRefused(r.server.Addr())
	r.cfg.TLS = certs.MutualConfig()
	r.works()

	r = newRig(t)
	r.cfg.URLs = []string{"tls://" + r.server.Addr()}
	r.isRefused("secure connection not available")
}

func TestAServerThatCannotKeepTheStreamsSaysWhy(t *testing.T) {
	t.Parallel()
	newRig(t, func(o *server.Options) { o.JetStream = false }).isRefused("JetStream is not enabled")
	r := newRig(t)
	r.cfg.Replicas = 3
	r.isRefused("replicas")
}

func TestADenialIsNoTimeout(t *testing.T) {
	t.Parallel()
	deny := func(subjects ...string) *server.SubjectPermission { return &server.SubjectPermission{Deny: subjects} }
	r := newRig(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "app", Password: secret, Permissions: &server.Permissions{Publish: deny(
				"holdfast.*.Denied", "$JS.API.CONSUMER.CREATE.holdfast.denied", "$JS.API.CONSUMER.MSG.NEXT.holdfast.starved",
			)}},
			{Username: "deaf", Password: secret, Permissions: &server.Permissions{Subscribe: deny(">")}},
		}
	})
	r.cfg.URLs = []string{"nats://app:" + secret + "@" + r.server.Addr()}
	tr := r.open()
	c := r.join(tr, "g", "*")
	errs := transport.Outcomes(tr.Publish(r.ctx, text("Denied", "a"), text("n", "b")), 2)
	check.Is(t, errs[0], transport.ErrPermanent, event.ErrDenied)
	check.Names(t, errs[0], "Permissions Violation", "holdfast.event.Denied")
	r.expect(c, "b")

	_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "denied", Topics: []string{"n"}, Prefetch: 1})
	check.Is(t, err, transport.ErrPermanent)
	r.join(tr, "starved", "n")
	r.awaitProblem("MSG.NEXT.holdfast.starved")

	r.cfg.URLs = []string{"nats://deaf:" + secret + "@" + r.server.Addr()}
	r.isRefused("Permissions Violation")
}
