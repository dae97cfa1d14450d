package kafka_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

func TestABadSettingIsRefusedByNameAndWithoutThePassword(t *testing.T) {
	urls := func(all ...string) []string { return all }
	none := func(context.Context) (transport.Credentials, error) { return transport.Credentials{}, nil }
	for want, cfg := range map[string]kafka.Config{
		"URLs has 0":                   {URLs: []string{}},
		"must start with kafka://":     {URLs: urls("amqp://u:hunter2@127.0.0.1")},
		"no path or parameters":        {URLs: urls("kafka://u:hunter2@127.0.0.1/x")},
		"URLs[1]: the scheme, user":    {URLs: urls("kafka://u:hunter2@127.0.0.1:1", "kafka://127.0.0.1:2")},
		"both a user and a password":   {URLs: urls("kafka://127.0.0.1"), SASL: kafka.ScramSHA256},
		"SCRAM forbids":                {URLs: urls("kafka://u:hunter2%07@127.0.0.1"), SASL: kafka.ScramSHA256},
		"PLAIN forbids":                {URLs: urls("kafka://u:hunter2%00@127.0.0.1")},
		"OAuthExtensions are for":      {OAuthExtensions: map[string]string{"cluster": "a"}},
		`OAuthExtensions["auth"]`:      {SASL: kafka.OAuthBearer, OAuthExtensions: map[string]string{"auth": "a"}},
		`OAuthExtensions["a"]`:         {SASL: kafka.OAuthBearer, OAuthExtensions: map[string]string{"a": "b\x01auth=c"}},
		"both Credentials and a":       {Credentials: none},
		"needs Credentials":            {URLs: urls("kafka://127.0.0.1"), SASL: kafka.OAuthBearer},
		"OAUTHBEARER forbids":          {URLs: urls("kafka://:hunter2%01@127.0.0.1"), SASL: kafka.OAuthBearer},
		"use kafkas://":                {TLS: &tls.Config{}},
		"SASL_SSL:// needs":            {URLs: urls("SASL_SSL://127.0.0.1:1")},
		"use SASL_SSL://":              {URLs: urls("SSL://u:hunter2@127.0.0.1:1")},
		"or sasl_ssl://":               {URLs: urls("INTERNAL://127.0.0.1:1")},
		`Existing[0]: the Topic "a b"`: {Existing: []kafka.Family{{Pattern: "a", Topic: "a b"}}},
		"holds no events":              {Existing: []kafka.Family{{Pattern: "a", Topic: "holdfast__groups"}}},
		"is in Existing too":           {Existing: []kafka.Family{{Pattern: "a", Topic: "x"}}, Families: []kafka.Family{{Pattern: "b", Topic: "x"}}},
		`GroupIDs["g"] has 0`:          {GroupIDs: map[string]string{"g": ""}},
		`gives "x" to both`:            {GroupIDs: map[string]string{"g": "x", "h": "x"}},
		`SASL is "GSSAPI"`:             {SASL: "GSSAPI"},
		`Namespace "a.b"`:              {Namespace: "a.b"},
		`Compression "zip"`:            {Compression: "zip"},
		"Partitions is -1":             {Partitions: -1},
		"Replicas is 40000":            {Replicas: 40000},
		"NoCreateTopics leaves":        {NoCreateTopics: true, Partitions: 3},
		"MaxBodyBytes is -1":           {MaxBodyBytes: -1},
		"ConnectTimeout is -1ns":       {ConnectTimeout: -1},
		"SessionTimeout is 1s":         {SessionTimeout: time.Second},
		"RebalanceTimeout is -1ns":     {RebalanceTimeout: -1},
		"DiscoveryInterval is 1ns":     {DiscoveryInterval: 1},
		"has an empty word":            {Families: []kafka.Family{{Pattern: "a..b", Topic: "a"}}},
		`the Topic "x__dead.g"`:        {Families: []kafka.Family{{Pattern: "a.*", Topic: "x__dead.g"}}},
		`Families[1]: the Topic`:       {Families: []kafka.Family{{Pattern: "a.*", Topic: "a.b"}, {Pattern: "b.*", Topic: "a_b"}}},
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
	r := newRig(t)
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

func TestAClusterThatComesBackEmptyIsSetUpAgain(t *testing.T) {
	r := scripted(t, kafkatest.FakeOptions{})
	tr := r.open()
	r.send(tr, "n", "before")
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	d := r.receive(c)
	start := r.fake.Stop()
	r.eventually("the claim ends", func() bool { return d.Claim.Err() != nil })
	start()
	r.eventually("publishing works", func() bool { return tr.Publish(r.ctx, events("n", "k", "b", "c")...) == nil })
	r.expect(c, "b", "c")
}

func TestASessionTimeoutOutsideTheBrokersBoundsIsRefusedAtSubscribe(t *testing.T) {
	r := newRig(t)
	r.cfg.SessionTimeout = time.Hour
	err := r.refusal(ordered("g", "n"))
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "SessionTimeout is 1h0m0s", "group.max.session.timeout.ms")
}

func TestManySubscriptionsShareAFewConnectionsAndNoWaitIsInTheWayOfAnother(t *testing.T) {
	r := newRig(t)
	r.cfg.DiscoveryInterval = 0
	tr := r.open()
	consumers := make([]transport.Consumer, 500)
	for i := range consumers {
		group := ""
		if i < 20 { // each group costs the broker two topics
			group = fmt.Sprint("g", i)
		}
		consumers[i] = r.join(tr, group, fmt.Sprint("n", i%4))
	}
	for i := range 4 {
		r.send(tr, fmt.Sprint("n", i), "a")
	}
	for _, c := range consumers {
		r.expect(c, "a")
	}
	r.eventually("only a few connections are open", func() bool { return r.Links[0].Open() <= 7 })

	waits := []kmsg.Key{kmsg.Fetch, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.CreateTopics, kmsg.OffsetCommit}
	kinds, widest := map[int64]map[kmsg.Key]bool{}, 0
	for _, sent := range r.sent.All() {
		if kinds[sent.Connection] == nil {
			kinds[sent.Connection] = map[kmsg.Key]bool{}
		}
		kinds[sent.Connection][kmsg.Key(sent.Key())] = true
		if fetch, ok := sent.Request.(*kmsg.FetchRequest); ok {
			widest = max(widest, len(fetch.Topics))
		}
	}
	for _, has := range kinds {
		if (has[kmsg.Heartbeat] || has[kmsg.Produce]) && slices.ContainsFunc(waits, func(key kmsg.Key) bool { return has[key] }) {
			t.Errorf("one connection had the requests %v", has)
		}
	}
	check.Equal(t, "a fetch asked for many topics", widest >= 4, true)
}

func TestAddressesWorkAsKafkasToolsGiveThem(t *testing.T) {
	r, s := hosted(t)
	plain, login := r.Addrs()[0], url.UserPassword(kafkatest.User, kafkatest.Password).String()+"@"
	for _, cfg := range []kafka.Config{
		{URLs: []string{plain}},
		{URLs: []string{faultnet.DeadAddr(t) + ", " + plain}},
		{URLs: []string{"PLAINTEXT://" + faultnet.DeadAddr(t) + ",PLAINTEXT://" + plain}},
		{URLs: []string{s.TLSAddr()}, TLS: r.cfg.TLS},
		{URLs: []string{"SSL://" + s.TLSAddr()}, TLS: r.cfg.TLS},
		{URLs: []string{"SASL_PLAINTEXT://" + login + s.SASLAddr()}, SASL: "plain"},
		{URLs: []string{"sasl_ssl://" + login + faultnet.DeadAddr(t) + "," + s.SASLTLSAddr()}, TLS: r.cfg.TLS, SASL: "Scram-Sha-512"},
	} {
		cfg.Namespace, cfg.Partitions = r.cfg.Namespace, 1
		r.cfg = cfg
		if err := r.open().Publish(r.ctx, events("n", "k", "a")...); err != nil {
			t.Errorf("with %v: %v", cfg, err)
		}
	}
}
