package nats_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
	"github.com/holdfast/holdfast/transport"
)

func supply(c transport.Credentials) transport.CredentialsFunc {
	return func(context.Context) (transport.Credentials, error) { return c, nil }
}

func (r *rig) awaitOutage(part string) {
	r.Helper()
	r.eventually("the status names "+part, func() bool {
		return slices.ContainsFunc(r.outages.All(), func(err error) bool { return strings.Contains(err.Error(), part) })
	})
	hasNoSecret(r, fmt.Sprint(r.outages.All()))
}

// key is an NKey.
type key struct {
	nkeys.KeyPair
	public, seed string
}

func newKey(t testing.TB, create func() (nkeys.KeyPair, error)) key {
	pair, err := create()
	check.OK(t, err)
	public, err := pair.PublicKey()
	check.OK(t, err)
	seed, err := pair.Seed()
	check.OK(t, err)
	return key{pair, public, string(seed)}
}

func (k key) sign(t testing.TB, claims jwt.Claims) string {
	token, err := claims.Encode(k)
	check.OK(t, err)
	return token
}

func inFile(t testing.TB, contents string) string {
	path := filepath.Join(t.TempDir(), "secret")
	check.OK(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

// underAnOperator starts a server that trusts JWTs, and returns the key of an account with the given limits.
func underAnOperator(t *testing.T, limit func(*jwt.OperatorLimits)) (*rig, key) {
	operator, account, system := newKey(t, nkeys.CreateOperator), newKey(t, nkeys.CreateAccount), newKey(t, nkeys.CreateAccount)
	claims, resolver := jwt.NewAccountClaims(account.public), &server.MemAccResolver{}
	limit(&claims.Limits)
	check.OK(t, resolver.Store(account.public, operator.sign(t, claims)))
	check.OK(t, resolver.Store(system.public, operator.sign(t, jwt.NewAccountClaims(system.public))))
	return newRig(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operator.public}, resolver, system.public
	}), account
}

func anyStorage(l *jwt.OperatorLimits) { l.DiskStorage = jwt.NoLimit }

// newUser returns the text of a credentials file.
func (k key) newUser(t testing.TB) string {
	user := newKey(t, nkeys.CreateUser)
	contents, err := jwt.FormatUserConfig(k.sign(t, jwt.NewUserClaims(user.public)), []byte(user.seed))
	check.OK(t, err)
	return string(contents)
}

func TestACredentialsFileLogsIn(t *testing.T) {
	t.Parallel()
	r, account := underAnOperator(t, anyStorage)
	r.cfg.CredentialsFile = filepath.Join(t.TempDir(), "missing.creds")
	r.isRefused("missing.creds")
	r.cfg.CredentialsFile = inFile(t, newKey(t, nkeys.CreateAccount).newUser(t))
	r.isRefused("wrong credentials file")
	r.cfg.CredentialsFile = inFile(t, account.newUser(t))
	r.works()
	r.cfg.URLs[0], r.cfg.CredentialsFile = r.cfg.URLs[0]+"?credentials_file="+url.QueryEscape(r.cfg.CredentialsFile), ""
	r.works()
}

func TestATieredAccountThatRequiresByteLimitsWorks(t *testing.T) {
	t.Parallel()
	r, account := underAnOperator(t, func(l *jwt.OperatorLimits) {
		l.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": {DiskStorage: 40 << 20, DiskMaxStreamBytes: 8 << 20, MaxBytesRequired: true}}
	})
	r.cfg.CredentialsFile = inFile(t, account.newUser(t))
	r.works()
	check.Contains(t, strings.Join(r.notices.All(), "\n"), `"holdfast" has a max_bytes of 8388608`, `"holdfast~dead" has a max_bytes of 4194304`)
}

func TestAnNKeySeedLogsIn(t *testing.T) {
	t.Parallel()
	user := newKey(t, nkeys.CreateUser)
	r := newRig(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: user.public}} })
	r.cfg.NKeyFile = inFile(t, newKey(t, nkeys.CreateUser).seed)
	r.isRefused("wrong NKey")
	r.cfg.NKeyFile = inFile(t, secret)
	r.isRefused("NKey seed")
	r.cfg.NKeyFile, r.cfg.Credentials = "", supply(transport.Credentials{Secret: user.seed})
	r.works()
	r.cfg.URLs[0], r.cfg.Credentials = r.cfg.URLs[0]+"?nkey_file="+url.QueryEscape(inFile(t, user.seed+"\n")), nil
	r.works()
}

func TestCredentialsMaySupplyAJWT(t *testing.T) {
	t.Parallel()
	r, account := underAnOperator(t, anyStorage)
	r.cfg.Credentials = supply(transport.Credentials{Secret: account.newUser(t)})
	r.works()

	user := newKey(t, nkeys.CreateUser)
	claims := jwt.NewUserClaims(user.public)
	r.cfg.Credentials = supply(transport.Credentials{Secret: account.sign(t, claims)})
	r.isRefused("wrong user JWT or seed")
	r.cfg.NKeyFile = inFile(t, user.seed)
	r.works()

	claims.BearerToken = true
	r.cfg.NKeyFile, r.cfg.Credentials = "", supply(transport.Credentials{Secret: account.sign(t, claims)})
	r.works()
}

func TestAJWTThatExpiresIsReplaced(t *testing.T) {
	t.Parallel()
	r, account := underAnOperator(t, anyStorage)
	var renewed atomic.Bool
	r.cfg.Credentials = func(context.Context) (transport.Credentials, error) {
		claims := jwt.NewUserClaims(newKey(t, nkeys.CreateUser).public)
		if claims.BearerToken = true; !renewed.Load() {
			claims.Expires = time.Now().Add(3 * time.Second).Unix()
		}
		return transport.Credentials{Secret: account.sign(t, claims)}, nil
	}
	tr := r.open()
	r.eventually("it is connected", func() bool { return tr.Connect(r.ctx) == nil })
	renewed.Store(true)
	r.awaitOutage("authentication expired")
	r.eventually("a publish works", func() bool { return tr.Publish(r.ctx, text("n", "a")) == nil })
}

func TestASecretThatChangesDuringACutIsNamedAndThenReplaced(t *testing.T) {
	t.Parallel()
	for offers, c := range map[string]struct {
		user string
		set  func(o *server.Options, secret string)
	}{
		"user name or password": {"app@", func(o *server.Options, secret string) { o.Username, o.Password = "app", secret }},
		"token":                 {"", func(o *server.Options, secret string) { o.Authorization = secret }},
	} {
		t.Run(offers, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, func(o *server.Options) { c.set(o, secret+"1") })
			var current atomic.Value
			current.Store(secret + "1")
			r.cfg.URLs = []string{"nats://" + c.user + r.proxy.Addr()}
			r.cfg.Credentials = func(context.Context) (transport.Credentials, error) {
				if current.Load() == "" {
					return transport.Credentials{}, errors.New("the vault is sealed")
				}
				return transport.Credentials{Secret: fmt.Sprint(current.Load()), Expires: time.Now().Add(time.Hour)}, nil
			}
			tr := r.open()
			member := r.join(tr, "g", "n")

			r.proxy.Cut()
			r.server.Reconfigure(func(o *server.Options) { c.set(o, secret+"2") })
			r.proxy.Restore()
			r.awaitOutage("the login was refused: wrong " + offers)
			current.Store("")
			r.awaitOutage("the vault is sealed")
			current.Store(secret + "2")
			r.eventually("it is connected", func() bool { return tr.Connect(r.ctx) == nil })
			r.send(tr, "n", "a")
			r.expect(member, "a")
		})
	}
}

func TestAClientCertificateIsReplacedWithoutARestart(t *testing.T) {
	t.Parallel()
	old, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	next, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	trusting := func(clients *testcert.Set) func(*server.Options) {
		return func(o *server.Options) {
			o.TLSConfig, o.TLSTimeout = old.ServerConfig(), 30
			o.TLSConfig.ClientAuth, o.TLSConfig.ClientCAs = tls.RequireAndVerifyClientCert, clients.ServerConfig().ClientCAs
		}
	}
	r := newRig(t, trusting(old))
	var current atomic.Pointer[testcert.Set]
	current.Store(old)
	r.cfg.URLs, r.cfg.TLS = []string{"tls://" + r.server.Addr()}, old.ClientConfig()
	r.cfg.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &current.Load().MutualConfig().Certificates[0], nil
	}
	tr := r.open()
	c := r.join(tr, "g", "n")

	r.server.Reconfigure(trusting(next))
	r.eventually("the old one is refused", func() bool { return strings.Contains(fmt.Sprint(tr.Connect(r.ctx)), "tls") })
	current.Store(next)
	r.eventually("it is connected", func() bool { return tr.Connect(r.ctx) == nil })
	r.send(tr, "n", "a")
	r.expect(c, "a")
}

func TestAServerThatShakesHandsFirst(t *testing.T) {
	t.Parallel()
	certs, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	r := newRig(t, func(o *server.Options) {
		o.TLSConfig, o.TLSTimeout, o.TLSHandshakeFirst = certs.ServerConfig(), 30, true
	})
	r.cfg.URLs, r.cfg.TLS, r.cfg.ConnectTimeout = []string{"tls://" + r.server.Addr()}, certs.ClientConfig(), time.Second
	r.isRefused("set HandshakeFirst")
	r.cfg.URLs, r.cfg.ConnectTimeout = []string{"tls://" + r.server.Addr() + "?handshake_first=true"}, 0
	r.works()
}

func TestAnAccountWithAPrivateInbox(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(o *server.Options) {
		for _, name := range []string{"app", "caller"} {
			o.Users = append(o.Users, &server.User{Username: name, Password: secret, Permissions: &server.Permissions{
				Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX_" + name + ".>"}},
			}})
		}
	})
	r.cfg.URLs = []string{"nats://caller:" + secret + "@" + r.server.Addr()}
	r.isRefused("Permissions Violation", "InboxPrefix")
	r.cfg.InboxPrefix = "_INBOX_caller"
	replies := make(chan *transport.Message, 1)
	box, err := r.open().Capabilities().Replies.Listen(r.ctx, func(m *transport.Message) { replies <- m })
	check.OK(t, err)

	r.cfg.URLs, r.cfg.InboxPrefix = []string{"nats://app:" + secret + "@" + r.server.Addr() + "?inbox_prefix=_INBOX_app"}, ""
	r.everyPathWorks(ordered(2, 10))
	check.OK(t, r.open().Capabilities().Replies.Reply(r.ctx, box.Address, text("n", "answer")))
	r.eventually("the reply comes", func() bool { return len(replies) == 1 })
}

func TestADomainIsReachedThroughALeafNode(t *testing.T) {
	t.Parallel()
	port, err := faultnet.FreePort()
	check.OK(t, err)
	hub := natstest.Start(t, func(o *server.Options) {
		o.JetStreamDomain, o.LeafNode = "hub", server.LeafNodeOpts{Host: "127.0.0.1", Port: port}
		o.NoAuthUser, o.Users = "app", []*server.User{{Username: "app"}, {Username: "denied", Password: secret, Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Deny: []string{"$JS.API.CONSUMER.CREATE.>"}},
		}}}
	})
	r := newRig(t, func(o *server.Options) {
		o.JetStream = false
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", port)}}}}
	})
	r.isRefused("Domain")
	r.cfg.URLs[0] += "?domain=hub"
	first := r.open()
	r.eventually("the leaf has joined", func() bool { return first.Connect(r.ctx) == nil && first.Publish(r.ctx, text("other", "a")) == nil })
	r.everyPathWorks(ordered(2, 10))

	r.cfg.URLs, r.cfg.Domain = []string{"nats://denied:" + secret + "@" + hub.Addr()}, "hub"
	_, err = r.open().Subscribe(r.ctx, transport.Subscription{Group: "new", Topics: []string{"n"}, Prefetch: 1})
	check.Is(t, err, event.ErrDenied)
}
