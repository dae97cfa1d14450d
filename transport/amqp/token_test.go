package amqp_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// issuer signs OAuth 2 tokens that its node accepts.
type issuer struct {
	key  *rsa.PrivateKey
	node *rabbittest.Node
}

func newIssuer(t *testing.T) issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check.OK(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	check.OK(t, err)
	file := filepath.Join(t.TempDir(), "signing.pem")
	check.OK(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o600))
	return issuer{key, rabbittest.Start(t, rabbittest.Options{Plugins: []string{"rabbitmq_auth_backend_oauth2"}, Config: `
auth_backends.1 = internal
auth_backends.2 = rabbit_auth_backend_oauth2
auth_oauth2.resource_server_id = rabbitmq
auth_oauth2.signing_keys.only = ` + file})}
}

// Long enough to log in with on a busy machine.
const tokenLife = 6 * time.Second

// token lets its holder do anything but publish topics that begin with "forbidden".
func (i issuer) token(life time.Duration) (transport.Credentials, error) {
	expires, encode := time.Now().Add(life).Truncate(time.Second), base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"RS256","kid":"only"}`)) + "." + encode(fmt.Appendf(nil,
		`{"sub":"service","aud":["rabbitmq"],"exp":%d,"scope":["rabbitmq.configure:*/*","rabbitmq.read:*/*/*","rabbitmq.write:*/*/n*","rabbitmq.write:*/*/%%23"]}`,
		expires.Unix()))
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	return transport.Credentials{Secret: signed + "." + encode(signature), Expires: expires}, err
}

// outlive returns once every token that has been issued so far has expired.
func outlive() { time.Sleep(tokenLife) }

// sendNew publishes a topic that the channel has not used, since the broker remembers a right for a minute.
func (r *rig) sendNew(p transport.Publisher, body string) {
	r.Helper()
	r.must(p.Publish(r.ctx(), &transport.Message{Topic: "n." + body, Body: []byte(body)}))
}

func TestOAuth2Tokens(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	brief := func() (transport.Credentials, error) { return i.token(tokenLife) }
	lasting := func() (transport.Credentials, error) { return i.token(time.Hour) }
	first := newRig(t, i.node) // the first login loads the plugin's code, which may outlast a brief token
	first.vault().set(lasting)
	first.must(first.open().Connect(first.ctx()))

	// The cases mostly wait, so they run at once however few cores there are.
	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name string, test func(*rig, *vault)) {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, i.node)
				v := r.vault()
				v.set(brief)
				test(r, v)
			})
		})
	}

	run("AreRenewedOnBothOpenConnections", func(r *rig, v *vault) {
		tr := r.open()
		c := r.join(tr)
		v.set(lasting)
		outlive()
		r.sendNew(tr, "a")
		r.expect(c, "a")
		r.join(tr) // which takes a right on the consumers' connection
		check.Equal(r, "connections", r.proxy.Accepted(), 2)
	})

	run("ThatCannotBeRenewedForAWhileCostNoEvent", func(r *rig, v *vault) {
		c := r.join(r.direct())
		bus, log := r.loggedBus()
		r.sendNew(bus, "a")
		v.seal()
		r.awaitReason(bus, "renew the login")
		outlive()
		r.sendNew(bus, "b")
		r.sendNew(bus, "c")
		r.awaitReason(bus, "the broker is down")
		r.eventually("the log has both causes", func() bool { return log.Count("expired") > 0 && log.Count("still unavailable") > 0 })
		check.Contains(r, bus.Health().Reasons[0], "the vault is sealed")
		v.set(lasting)
		for _, body := range []string{"a", "b", "c"} {
			r.expect(c, body)
		}
		check.Equal(r, "dropped", bus.Stats().Dropped, 0)
		check.Equal(r, "tokens in the log", log.Count("eyJ"), 0)
	})

	for name, c := range map[string]struct {
		expires   time.Time
		exchanges []amqp.Exchange
	}{
		"WithNoExpires":          {},
		"WithAWrongExpires":      {expires: time.Now().Add(time.Hour)},
		"WhoseRefusalIsCutShort": {exchanges: []amqp.Exchange{{Name: strings.Repeat("x", 240), Topics: []string{"#"}}}},
	} {
		run(name+"AreReplacedOnceRefused", func(r *rig, v *vault) {
			r.cfg.Exchanges = c.exchanges
			v.set(func() (transport.Credentials, error) {
				token, err := brief()
				token.Expires = c.expires
				return token, err
			})
			consumer, bus := r.join(r.direct()), r.bus(eventbus.Config{})
			r.must(bus.Connect(r.ctx()))
			v.set(lasting)
			outlive()
			r.sendNew(bus, "a")
			r.expect(consumer, "a")
			check.Equal(r, "dropped", bus.Stats().Dropped, 0)
		})
	}

	run("ThatHaveExpiredDoNotDenyASubscription", func(r *rig, v *vault) {
		tr := r.open()
		r.must(tr.Connect(r.ctx()))
		v.seal()
		outlive()
		subscribe := func() error {
			_, err := tr.Subscribe(r.ctx(), transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
			return err
		}
		check.Is(r, subscribe(), transport.ErrUnavailable)
		v.set(lasting)
		r.eventually("it subscribes", func() bool { return subscribe() == nil })
	})

	run("InTheURLHoldEventsOnceExpired", func(r *rig, _ *vault) {
		token, err := brief()
		r.must(err)
		r.cfg.URLs, r.cfg.Credentials = []string{"amqp://:" + token.Secret + "@" + r.proxy.Addr()}, nil
		bus := r.bus(eventbus.Config{CloseTimeout: time.Millisecond})
		r.must(bus.Connect(r.ctx()))
		outlive()
		r.sendNew(bus, "a")
		r.awaitReason(bus, "a token that is not valid")
		check.Equal(r, "held", bus.Stats().Held, 1)
	})

	run("ThatLackARightAreStillDenied", func(r *rig, v *vault) {
		v.set(lasting)
		tr := r.open()
		c := r.join(tr)
		for _, topic := range []string{"forbidden", "forbidden." + strings.Repeat("x", 240)} {
			r.refused(r.middleFails(tr, c, &transport.Message{Topic: topic}, event.ErrDenied), "ACCESS_REFUSED")
		}
	})
}
