package kafka_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

func TestABadSettingIsRefusedByNameAndWithoutThePassword(t *testing.T) {
	urls := func(all ...string) []string { return all }
	for want, cfg := range map[string]kafka.Config{
		"URLs has 0":                 {URLs: []string{}},
		"must start with kafka://":   {URLs: urls("amqp://u:hunter2@127.0.0.1")},
		"no path or parameters":      {URLs: urls("kafka://u:hunter2@127.0.0.1/x")},
		"URLs[1]: the scheme, user":  {URLs: urls("kafka://u:hunter2@127.0.0.1:1", "kafka://127.0.0.1:2")},
		"both a user and a password": {URLs: urls("kafka://127.0.0.1"), SASL: kafka.ScramSHA256},
		"SCRAM forbids":              {URLs: urls("kafka://u:hunter2%07@127.0.0.1"), SASL: kafka.ScramSHA256},
		"use kafkas://":              {TLS: &tls.Config{}},
		`SASL is "GSSAPI"`:           {SASL: "GSSAPI"},
		`Namespace "a.b"`:            {Namespace: "a.b"},
		`Compression "zip"`:          {Compression: "zip"},
		"Partitions is -1":           {Partitions: -1},
		"Replicas is 40000":          {Replicas: 40000},
		"NoCreateTopics leaves":      {NoCreateTopics: true, Partitions: 3},
		"MaxBodyBytes is -1":         {MaxBodyBytes: -1},
		"ConnectTimeout is -1ns":     {ConnectTimeout: -1},
		"SessionTimeout is 1s":       {SessionTimeout: time.Second},
		"RebalanceTimeout is -1ns":   {RebalanceTimeout: -1},
		"DiscoveryInterval is 1ns":   {DiscoveryInterval: 1},
		"has an empty word":          {Families: []kafka.Family{{Pattern: "a..b", Topic: "a"}}},
		`the Topic "x__dead.g"`:      {Families: []kafka.Family{{Pattern: "a.*", Topic: "x__dead.g"}}},
		`Families[1]: the Topic`:     {Families: []kafka.Family{{Pattern: "a.*", Topic: "a.b"}, {Pattern: "b.*", Topic: "a_b"}}},
	} {
		if cfg.URLs == nil {
			cfg.URLs = urls("kafka://u:hunter2@127.0.0.1")
		}
		_, err := kafka.New(cfg)
		check.Names(t, err, want)
		if text := fmt.Sprintf("%v %v %+v %#v %v", err, cfg, &cfg, cfg, cfg.LogValue()); strings.Contains(text, "hunter2") {
			t.Errorf("the password is in %s", text)
		}
	}
}

func TestNewDoesNoIOAndCloseLeavesNoConnection(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{})
	r.cfg.URLs = append([]string{"kafka://" + faultnet.DeadAddr(t)}, r.cfg.URLs...)
	tr, cleanUp, err := kafka.Provide(r.cfg)
	check.OK(t, err)
	check.Equal(t, "connections", r.Links[0].Accepted(), 0)
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
	cleanUp()
	r.eventually("every connection is closed", func() bool { return r.Links[0].Open() == 0 })
}

func TestSASLLogsInAndNamesAWrongPassword(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.ScramSHA256, kafka.ScramSHA512} {
		t.Run(string(mechanism), func(t *testing.T) {
			r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.EnableSASL(), kfake.Superuser(string(mechanism), "app", "s3/cret")}})
			check.Names(t, r.open().Connect(r.ctx), "a user and password")

			r.cfg.SASL, r.cfg.URLs = mechanism, []string{"kafka://app:hunter2@" + r.Addrs()[0]}
			tr := r.open()
			err := tr.Publish(r.ctx, events("n", "k", "a")...)
			check.Names(t, err, "wrong user name or password")
			check.Is(t, err, transport.ErrUnavailable, transport.ErrNotSent)
			check.Equal(t, "the password shows", strings.Contains(fmt.Sprintf("%v %v %#v", err, tr, tr), "hunter2"), false)

			r.cfg.URLs = []string{"kafka://app:s3%2Fcret@" + r.Addrs()[0]}
			tr = r.open()
			c := r.join(tr, "g", "n")
			r.send(tr, "n", "a")
			r.expect(c, "a")
		})
	}
}

func TestTLSChecksBothEnds(t *testing.T) {
	certs, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	server := certs.ServerConfig()
	server.ClientAuth = tls.RequireAndVerifyClientCert
	r := newRig(t, kafkatest.FakeOptions{With: []kfake.Opt{kfake.TLS(server)}})
	r.cfg.URLs = []string{"kafkas://" + r.Addrs()[0]}
	check.Names(t, r.open().Connect(r.ctx), "certificate")
	r.cfg.TLS = certs.ClientConfig()
	check.Is(t, r.open().Connect(r.ctx), transport.ErrUnavailable)

	r.cfg.TLS = certs.MutualConfig()
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
}

func TestADeniedGroupIsRefusedAtSubscribe(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{})
	r.Cluster().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	_, err := r.open().Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: 1})
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, `group "g"`, "Authorization")
}

func TestAClusterThatComesBackEmptyIsSetUpAgain(t *testing.T) {
	r := newRig(t, kafkatest.FakeOptions{})
	tr := r.open()
	r.send(tr, "n", "before")
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	d := r.receive(c)
	start := r.Stop()
	r.eventually("the claim ends", func() bool { return d.Claim.Err() != nil })
	start()
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, events("n", "k", "b", "c")...) == nil })
	r.expect(c, "b", "c")
}
