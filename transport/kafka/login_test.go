package kafka_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// hosted is for a test of logins. Its settings are for SASL over TLS, and have no login yet.
func hosted(t *testing.T) (*rig, *kafkatest.Security) {
	r := onKafka(t)
	s := kafkatest.Shared(t).Security()
	r.cfg.Partitions, r.cfg.URLs, r.cfg.TLS = 1, []string{"kafkas://" + s.SASLTLSAddr()}, s.Certs.ClientConfig()
	return r, s
}

func (r *rig) logIn(mechanism kafka.Mechanism, user, password string) {
	u, err := url.Parse(r.cfg.URLs[0])
	check.OK(r, err)
	u.User = url.UserPassword(user, password)
	r.cfg.SASL, r.cfg.URLs = mechanism, []string{u.String()}
}

func hourToken(user string) string { return kafkatest.Token(user, time.Now().Add(time.Hour)) }

func (r *rig) works() {
	r.Helper()
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
	check.OK(r, c.Close(r.ctx))
}

// heldUntil checks that a fault is named in an error, the log and the health, and that events are held
// through it. It then calls mend, and checks that they are sent.
func (r *rig) heldUntil(mend func(), cause string) {
	r.Helper()
	check.Names(r, r.open().Publish(r.ctx, events("n", "k", "refused")...), cause)
	var log check.Log
	bus, closeBus, err := eventbus.Provide(r.open(), eventbus.Config{Logger: log.Logger(), Buffer: buffer.Config{FromStart: true, Async: true}})
	check.OK(r, err)
	defer closeBus()
	check.OK(r, bus.Publish(r.ctx, events("n", "k", "a", "b")...))
	r.eventually("the health and the log name the cause", func() bool {
		return strings.Contains(strings.Join(bus.Health().Reasons, "\n"), cause) && log.Count(cause) > 0
	})
	check.Equal(r, "condition", bus.Health().Condition, eventbus.Degraded)
	check.Equal(r, "passwords in the log", log.Count("cret-pw"), 0)
	mend()
	check.OK(r, bus.Flush(r.ctx))
	r.wantStored(r.topic("n"), "a", "b")
}

func TestEachMechanismLogsInAndNamesAWrongPassword(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512, kafka.OAuthBearer} {
		t.Run(string(mechanism), func(t *testing.T) {
			r, _ := hosted(t)
			check.Names(t, r.open().Connect(r.ctx), "a user and password")

			password, cause := kafkatest.Password, "wrong user name or password"
			if mechanism == kafka.OAuthBearer {
				password, cause = hourToken(kafkatest.User), "wrong or expired token"
			}
			r.logIn(mechanism, kafkatest.User, "hunter2")
			tr := r.open()
			err := tr.Publish(r.ctx, events("n", "k", "a")...)
			check.Names(t, err, cause)
			check.Is(t, err, transport.ErrUnavailable, transport.ErrNotSent)
			check.Equal(t, "the password shows", strings.Contains(fmt.Sprintf("%v %v %#v", err, tr, tr), "hunter2"), false)

			r.logIn(mechanism, kafkatest.User, password)
			r.works()
		})
	}
}

func TestTLSChecksBothEndsAndAWrongPortIsNamed(t *testing.T) {
	r, s := hosted(t)
	plain := kafkatest.Shared(t).Nodes[0].Addr()
	for cause, cfg := range map[string]kafka.Config{
		"unknown authority": {URLs: []string{"kafkas://" + s.TLSAddr()}},
		"certificate":       {URLs: []string{"kafkas://" + s.MutualAddr()}, TLS: s.Certs.ClientConfig()},
		"TLS":               {URLs: []string{"kafka://" + s.TLSAddr()}},
		"without TLS":       {URLs: []string{"kafkas://" + plain}},
		"no SASL":           {URLs: []string{"kafka://u:p@" + plain}},
	} {
		tr, cleanUp, err := kafka.Provide(cfg)
		check.OK(t, err)
		err = tr.Connect(r.ctx)
		check.Is(t, err, transport.ErrUnavailable)
		check.Names(t, err, cause)
		cleanUp()
	}
	r.cfg.URLs = []string{"kafkas://" + s.TLSAddr()}
	r.works()
	r.cfg.URLs, r.cfg.TLS = []string{"kafkas://" + s.MutualAddr()}, s.Certs.MutualConfig()
	r.works()
}

func TestEventsAreHeldThroughAWrongPassword(t *testing.T) {
	r, s := hosted(t)
	user := r.cfg.Namespace
	s.Allow(t, user, kmsg.ACLResourceTypeTopic, user, kmsg.ACLOperationAll)
	r.logIn(kafka.ScramSHA512, user, kafkatest.Password)
	r.heldUntil(func() { s.AddUser(t, user) }, "wrong user name or password")
}

func TestEventsAreHeldThroughAnUntrustedCertificate(t *testing.T) {
	r, s := hosted(t)
	strangers, err := testcert.New(t.TempDir(), kafkatest.User)
	check.OK(t, err)
	var own atomic.Pointer[tls.Certificate]
	own.Store(&strangers.MutualConfig().Certificates[0])
	r.cfg.URLs = []string{"kafkas://" + s.MutualAddr()}
	r.cfg.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.Load(), nil }
	r.heldUntil(func() { own.Store(&s.Certs.MutualConfig().Certificates[0]) }, "certificate")
}

func TestEventsAreHeldWhileNoTokenCanBeHad(t *testing.T) {
	r, _ := hosted(t)
	var up atomic.Bool
	r.cfg.SASL, r.cfg.OAuthExtensions = kafka.OAuthBearer, map[string]string{"cluster": "a-1"}
	r.cfg.Credentials = func(context.Context) (transport.Credentials, error) {
		if !up.Load() {
			return transport.Credentials{}, errors.New("the issuer is down")
		}
		return transport.Credentials{Secret: "Bearer " + hourToken(kafkatest.User) + "\n"}, nil
	}
	r.heldUntil(func() { up.Store(true) }, "the issuer is down")
}

func TestEventsAreHeldThroughAMissingACL(t *testing.T) {
	r, s := hosted(t)
	user := r.cfg.Namespace
	r.create(r.topic("n"), 1)
	r.logIn(kafka.OAuthBearer, "", hourToken(user))
	check.Is(t, r.open().Publish(r.ctx, events("n", "k", "refused")...), transport.ErrPermanent, transport.ErrNotSent)
	r.heldUntil(func() { s.Allow(t, user, kmsg.ACLResourceTypeTopic, user, kmsg.ACLOperationWrite) }, "no ACL allows")
}

func TestSubscribeNamesEachRightThatIsMissing(t *testing.T) {
	r, s := hosted(t)
	user := r.cfg.Namespace
	r.logIn(kafka.OAuthBearer, "", hourToken(user))
	tr := r.open()
	for _, step := range []struct {
		cause string
		kind  kmsg.ACLResourceType
		right kmsg.ACLOperation
	}{
		{`topic "` + r.topic("n") + `": `, kmsg.ACLResourceTypeTopic, kmsg.ACLOperationDescribe},
		{"create it", kmsg.ACLResourceTypeTopic, kmsg.ACLOperationCreate},
		{`group "g"`, kmsg.ACLResourceTypeGroup, kmsg.ACLOperationDescribe},
		{"may not read it", kmsg.ACLResourceTypeGroup, kmsg.ACLOperationRead},
		{r.own("groups"), kmsg.ACLResourceTypeTopic, kmsg.ACLOperationWrite},
	} {
		var err error
		r.eventually("the refusal names "+step.cause, func() bool {
			_, err = tr.Subscribe(r.ctx, ordered("g", "n"))
			return strings.Contains(fmt.Sprint(err), step.cause)
		})
		check.Is(t, err, transport.ErrPermanent)
		check.Names(t, err, "no ACL allows")
		s.Allow(t, user, step.kind, user, step.right)
	}
	s.Allow(t, user, kmsg.ACLResourceTypeTopic, r.own("groups"), kmsg.ACLOperationRead)
	var c transport.Consumer
	r.eventually("Subscribe works", func() bool {
		var err error
		c, err = tr.Subscribe(r.ctx, ordered("g", "n"))
		return err == nil
	})
	r.send(tr, "n", "a")
	r.awaitProblem("commit: no ACL allows")
	r.join(tr, "", "n")
	r.awaitProblem("is not being consumed: refused: no ACL allows")
	s.Allow(t, user, kmsg.ACLResourceTypeTopic, user, kmsg.ACLOperationRead)
	r.expect(c, "a")
	if kafkatest.Shared(t).Major() < 3 {
		r.awaitProblem("IdempotentWrite")
	}
}

func TestTokensAndLoginsAreRenewedWithNoFault(t *testing.T) {
	r, s := hosted(t)
	var tokens atomic.Int32
	r.cfg.URLs, r.cfg.TLS, r.cfg.SASL = []string{"kafka://" + s.SASLAddr()}, nil, kafka.OAuthBearer
	r.cfg.Credentials = func(context.Context) (transport.Credentials, error) {
		tokens.Add(1)
		expires := time.Now().Add(2 * kafkatest.MaxLogin)
		return transport.Credentials{Secret: kafkatest.Token(kafkatest.User, expires), Expires: expires}, nil
	}
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "held")
	held, sent := r.receive(c), 0
	r.eventually("two tokens have ended", func() bool {
		sent++
		r.send(tr, "n", fmt.Sprint(sent))
		r.expect(c, fmt.Sprint(sent))
		return tokens.Load() >= 4
	})
	r.ack(held)
	check.List(t, "problems", r.problems.All())
}

// The broker ends each login after a few seconds, and then wants the password of that moment.
func TestEachMechanismTakesTheCredentialsOfTheMoment(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512, kafka.OAuthBearer} {
		t.Run(string(mechanism), func(t *testing.T) {
			r, s := hosted(t)
			right, cause := kafkatest.Password, "wrong user name or password"
			if mechanism == kafka.OAuthBearer {
				right, cause = hourToken(kafkatest.User), "wrong or expired token"
			}
			var secret atomic.Value
			secret.Store(right)
			r.cfg.URLs, r.cfg.TLS, r.cfg.SASL = []string{"kafka://" + kafkatest.User + "@" + s.SASLAddr()}, nil, mechanism
			r.cfg.Credentials = func(context.Context) (transport.Credentials, error) {
				return transport.Credentials{Secret: secret.Load().(string)}, nil
			}
			tr := r.open()
			r.send(tr, "n", "a")
			secret.Store("hunter2")
			r.awaitProblem(cause)
			secret.Store(right)
			r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, stamped("b")...) == nil })
			r.wantStored(r.topic("n"), "a", "b")
		})
	}
}

func TestAPasswordThatChangedDuringACutIsNamedAndReplaced(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "app", "right")}})
	var password atomic.Value
	password.Store("right")
	r.cfg.SASL, r.cfg.Credentials = kafka.ScramSHA256, func(context.Context) (transport.Credentials, error) {
		return transport.Credentials{User: "app", Secret: password.Load().(string)}, nil
	}
	bus, closeBus, err := eventbus.Provide(r.open(), eventbus.Config{Logger: new(check.Log).Logger()})
	check.OK(t, err)
	defer closeBus()
	check.OK(t, bus.Publish(r.ctx, events("n", "k", "a")...))
	reasons := func() string { return strings.Join(bus.Health().Reasons, "\n") }

	restore := r.Cut()
	r.eventually("the cut is noticed", func() bool { return reasons() != "" })
	password.Store("stale")
	restore()
	r.eventually("the health names the login", func() bool { return strings.Contains(reasons(), "wrong user name or password") })
	check.OK(t, bus.Publish(r.ctx, events("n", "k", "b")...))
	password.Store("right")
	check.OK(t, bus.Flush(r.ctx))
}

func TestAClientCertificateIsReplacedWithNoRestart(t *testing.T) {
	r, s := hosted(t)
	strangers, err := testcert.New(t.TempDir(), kafkatest.User)
	check.OK(t, err)
	trusted := &s.Certs.MutualConfig().Certificates[0]
	var own atomic.Pointer[tls.Certificate]
	own.Store(trusted)
	r.cfg.URLs = []string{"kafkas://" + s.MutualAddr()}
	r.cfg.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.Load(), nil }
	r.create(r.topic("n"), 1)
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))

	own.Store(&strangers.MutualConfig().Certificates[0]) // the first publish needs another connection
	check.Names(t, tr.Publish(r.ctx, stamped("refused")...), "certificate")
	own.Store(trusted)
	r.send(tr, "n", "a")
	r.wantStored(r.topic("n"), "a")
}
