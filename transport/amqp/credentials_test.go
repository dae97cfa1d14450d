package amqp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// loggedBus is a bus whose log the test can read.
func (r *rig) loggedBus() (*eventbus.Bus, *check.Log) {
	r.Helper()
	log := &check.Log{}
	bus, closeIt, err := eventbus.Provide(r.open(), eventbus.Config{Logger: log.Logger()})
	r.must(err)
	r.Cleanup(closeIt)
	return bus, log
}

func (r *rig) awaitReason(bus *eventbus.Bus, words string) {
	r.Helper()
	r.eventually("health says "+words, func() bool { return strings.Contains(strings.Join(bus.Health().Reasons, "; "), words) })
}

// vault gives what a test has last put in it.
type vault struct {
	answer atomic.Pointer[func() (transport.Credentials, error)]
	calls  atomic.Int64
}

func (v *vault) set(answer func() (transport.Credentials, error)) { v.answer.Store(&answer) }

func (v *vault) hold(c transport.Credentials) {
	v.set(func() (transport.Credentials, error) { return c, nil })
}

func (v *vault) seal() {
	v.set(func() (transport.Credentials, error) {
		return transport.Credentials{}, errors.New("the vault is sealed")
	})
}

// vault has the rig's next transports log in with what a new vault gives.
func (r *rig) vault() *vault {
	v := &vault{}
	r.cfg.URLs = []string{"amqp://" + r.proxy.Addr()}
	r.cfg.Credentials = func(context.Context) (transport.Credentials, error) {
		defer v.calls.Add(1)
		return (*v.answer.Load())()
	}
	return v
}

func TestAChangedPasswordIsNamedOrFetched(t *testing.T) {
	r := shared(t)
	user := r.cfg.Namespace
	r.node.AddUser(t, user, "first-secret", rabbittest.AllRights)
	r.cfg.URLs = []string{"amqp://" + user + ":first-secret@" + r.proxy.Addr()}
	fixed, log := r.loggedBus()
	r.send(fixed, "unheard")
	v := r.vault()
	v.hold(transport.Credentials{User: user, Secret: "first-secret", Expires: time.Now().Add(time.Hour)})
	fetching, fetchingLog := r.loggedBus()
	r.send(fetching, "unheard")

	r.node.Ctl(t, "change_password", user, "second-secret")
	r.proxy.Cut()
	r.awaitReason(fixed, "the broker is down")
	r.awaitReason(fetching, "the broker is down")
	r.send(fetching, "held")
	c := r.join(r.direct())
	r.proxy.Restore()
	r.awaitReason(fixed, "wrong user name or password")
	r.eventually("the log names the refusal", func() bool { return log.Count("wrong user name or password") == 1 })

	r.awaitReason(fetching, "wrong user name or password")
	v.hold(transport.Credentials{User: user, Secret: "second-secret\n"})
	r.expect(c, "held")
	check.Equal(t, "secrets in the logs", log.Count("-secret")+fetchingLog.Count("-secret"), 0)
}

// direct returns an administrator's transport, which does not go through the proxy.
func (r *rig) direct() *amqp.Transport {
	r.Helper()
	t, closeIt, err := amqp.Provide(amqp.Config{URLs: []string{r.node.URL()}, Namespace: r.cfg.Namespace, Exchanges: r.cfg.Exchanges})
	r.must(err)
	r.Cleanup(closeIt)
	return t
}

func TestAPasswordThatIsRenewedOrOverdueKeepsItsConnections(t *testing.T) {
	r := shared(t)
	v := r.vault()
	v.set(func() (transport.Credentials, error) {
		return transport.Credentials{User: r.node.User(), Secret: r.node.Password(), Expires: time.Now().Add(time.Second)}, nil
	})
	tr := r.open()
	problems, c := r.problems(tr), r.join(tr)
	v.hold(transport.Credentials{User: "next", Secret: "another", Expires: time.Now().Add(2 * time.Second)})
	r.eventually("the expiry is reported", func() bool { return problems("they expired") > 0 })
	r.send(tr, "a")
	r.expect(c, "a")
	check.Equal(t, "connections", r.proxy.Accepted(), 2)
}

func TestCredentialsThatCannotBeUsedAreNamed(t *testing.T) {
	r := shared(t)
	v := r.vault()
	v.seal()
	r.refused(r.open().Connect(r.ctx()), "get the credentials", "sealed")
	for want, secret := range map[string]string{
		"Secret is empty": "", "NUL byte": r.node.Password() + "\x00", "initial_frame_max": strings.Repeat(r.node.Password(), 1000),
	} {
		v.hold(transport.Credentials{User: r.node.User(), Secret: secret})
		tr := r.open()
		r.refused(tr.Connect(r.ctx()), want)
		r.must(tr.Close(r.ctx()))
	}
	for _, u := range []string{r.node.URL(), "amqps://" + r.node.TLSAddr() + "?auth_mechanism=EXTERNAL"} {
		_, err := amqp.New(amqp.Config{URLs: []string{u}, Credentials: r.cfg.Credentials})
		r.refused(err, "Credentials", "keep one")
	}
}

func TestAClientCertificateIsReplacedWithoutARestart(t *testing.T) {
	for _, way := range []string{"certfile", "GetClientCertificate"} {
		t.Run(way, func(t *testing.T) {
			r := shared(t)
			r.proxy.Retarget(r.node.TLSAddr())
			certs, dir := r.node.Certs(), t.TempDir()
			certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
			r.cfg.URLs = []string{"amqps://" + r.proxy.Addr() + "?auth_mechanism=external"}
			if way == "certfile" {
				r.cfg.URLs[0] += "&" + url.Values{"cacertfile": {certs.CAFile}, "certfile": {certFile}, "keyfile": {keyFile}}.Encode()
			} else {
				r.cfg.TLS = certs.ClientConfig()
				r.cfg.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
					certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
					return &certificate, err
				}
			}
			r.must(certs.IssueClient(r.node.User(), time.Hour, certFile, keyFile))
			bus, _ := r.loggedBus()
			c := r.join(r.direct())
			r.send(bus, "a")
			r.expect(c, "a")

			r.must(certs.IssueClient(r.node.User(), -time.Minute, certFile, keyFile))
			r.proxy.Cut()
			r.proxy.Restore()
			r.awaitReason(bus, "expired certificate")
			r.send(bus, "held")
			r.must(certs.IssueClient(r.node.User(), time.Hour, certFile, keyFile))
			r.expect(c, "held")
		})
	}
}
