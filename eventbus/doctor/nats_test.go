package doctor_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

// account is a server of a test's own, and an administrator's client.
type account struct {
	*natstest.Server
	t  *testing.T
	js jetstream.JetStream
}

func onNATS(t *testing.T, configure ...func(*server.Options)) *account {
	s := natstest.Start(t, configure...)
	conn, err := natsgo.Connect(s.URL(), natsgo.NoReconnect(), natsgo.Timeout(time.Minute))
	check.OK(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	check.OK(t, err)
	return &account{s, t, js}
}

func openNATS(t *testing.T, url string, cfg nats.Config) *nats.Transport {
	cfg.URLs, cfg.Namespace = []string{url}, "shop"
	tr, err := nats.New(cfg)
	return opened(t, tr, err)
}

func (a *account) open() *nats.Transport { return openNATS(a.t, a.URL(), nats.Config{}) }

// use leaves the namespace's streams and a stopped group, mail.
func (a *account) use() *account {
	tr := a.open()
	_, err := tr.Subscribe(a.t.Context(), transport.Subscription{Group: "mail", Topics: []string{"#"}, Prefetch: 1})
	check.OK(a.t, err)
	check.OK(a.t, tr.Close(a.t.Context()))
	return a
}

// objects lists the streams, each with its consumers and the number of messages that it has ever stored.
func (a *account) objects() (all []string) {
	streams := a.js.ListStreams(a.t.Context())
	for info := range streams.Info() {
		all = append(all, fmt.Sprint(info.Config.Name, " ", info.State.Consumers, " ", info.State.LastSeq))
	}
	check.OK(a.t, streams.Err())
	slices.Sort(all)
	return all
}

func nothing() []string { return nil }

func TestACleanNATSPassesAndNoRealStreamIsTouched(t *testing.T) {
	t.Parallel()
	a := onNATS(t).use()
	examine(t, a.open(), patient, a.objects).passes().has(doctor.OK, "rights", "").has(doctor.OK, "settings", "", "consumers (1)")
}

func TestANATSClusterPasses(t *testing.T) {
	t.Parallel()
	examine(t, openNATS(t, natstest.StartCluster(t)[0].URL(), nats.Config{Replicas: 3}), patient, nothing).passes()
}

func TestAFarNATSPassesUnderAHostsLimits(t *testing.T) {
	t.Parallel()
	a := onNATS(t, natstest.Hosted)
	proxy := faultnet.New(t, a.Addr())
	field.Thin.Apply(proxy)
	r := examine(t, openNATS(t, "nats://"+proxy.Addr(), nats.Config{}), patient, a.objects).passes().notes("link", "", "round trip", "Mbit/s")
	for _, name := range []string{"max_bytes_required", "disk_max_stream_bytes", "max_file", "max_streams", "max_consumers", "max_ack_pending"} {
		r.notes("settings", name, "the account")
	}
}

func TestAnInterruptedRunLeavesNothingOnNATS(t *testing.T) {
	t.Parallel()
	a := onNATS(t)
	interrupt(t, a.open(), a.objects)
}

func TestEachHarmfulSettingOfANATSStreamIsNamed(t *testing.T) {
	t.Parallel()
	type config = jetstream.StreamConfig
	a := onNATS(t)
	tr := a.open()
	for _, c := range []struct {
		stream, setting string
		status          doctor.Status
		change          func(*config)
	}{
		{"shop", "subjects", doctor.Failed, func(c *config) { c.Subjects = c.Subjects[1:] }},
		{"shop", "retention", doctor.Failed, func(c *config) { c.Retention = jetstream.WorkQueuePolicy }},
		{"shop", "discard", doctor.Failed, func(c *config) { c.Discard = jetstream.DiscardOld }},
		{"shop", "max_msgs_per_subject", doctor.Failed, func(c *config) { c.MaxMsgsPerSubject = 5 }},
		{"shop", "max_age", doctor.Failed, func(c *config) { c.MaxAge = time.Hour }},
		{"shop", "storage", doctor.Failed, func(c *config) { c.Storage = jetstream.MemoryStorage }},
		{"shop", "persist_mode", doctor.Failed, func(c *config) { c.PersistMode = jetstream.AsyncPersistMode }},
		{"shop", "no_ack", doctor.Failed, func(c *config) { c.NoAck = true }},
		{"shop", "subject_transform", doctor.Failed, func(c *config) {
			c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "shop.event.>", Destination: "other.>"}
		}},
		{"shop", "consumer_limits.inactive_threshold", doctor.Failed, func(c *config) { c.ConsumerLimits.InactiveThreshold = time.Hour }},
		{"shop~dead", "consumer_limits.inactive_threshold", doctor.Failed, func(c *config) { c.ConsumerLimits.InactiveThreshold = time.Second }},
		{"shop~dead", "deny_delete", doctor.Failed, func(c *config) { c.DenyDelete = true }},
		{"shop~dead", "subject_delete_marker_ttl", doctor.Failed, func(c *config) { c.MaxAge, c.SubjectDeleteMarkerTTL = time.Hour, time.Minute }},
		{"shop~state", "max_msgs", doctor.Failed, func(c *config) { c.MaxMsgs = 10 }},
		{"shop", "max_msgs", doctor.Note, func(c *config) { c.MaxMsgs = 10 }},
		{"shop", "max_msg_size", doctor.Note, func(c *config) { c.MaxMsgSize = 1000 }},
		{"shop", "consumer_limits.max_ack_pending", doctor.Note, func(c *config) { c.ConsumerLimits.MaxAckPending = 1000 }},
	} {
		a.use().RemakeStream(t, c.stream, c.change)
		review(t, tr, "").has(c.status, "settings", c.setting, fmt.Sprintf("stream %q", c.stream))
		check.OK(t, a.js.DeleteStream(t.Context(), c.stream))
	}
}

func TestAHarmfulSettingOfTheNATSStreamOfDelayedEventsIsNamed(t *testing.T) {
	t.Parallel()
	a := onNATS(t)
	check.OK(t, a.open().Publish(t.Context(), &transport.Message{Topic: "n", DeliverAt: time.Now().Add(time.Hour)}))
	a.EditStream(t, "shop~later", func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour })
	review(t, a.open(), "").fails("settings", "max_age", "shop~later").notes("settings", "max_msgs", "shop~later", "it holds 1")
}

func TestEachHarmfulSettingOfANATSConsumerIsNamed(t *testing.T) {
	t.Parallel()
	a := onNATS(t).use()
	joined := map[string]string{"holdfast.patterns": "#"}
	for _, c := range []jetstream.ConsumerConfig{
		{Durable: "lossy", Metadata: joined, MaxDeliver: 5, BackOff: []time.Duration{time.Second}, HeadersOnly: true, MemoryStorage: true, ReplayPolicy: jetstream.ReplayOriginalPolicy},
		{Durable: "pinned", Metadata: joined, AckPolicy: jetstream.AckAllPolicy, PriorityPolicy: jetstream.PriorityPolicyOverflow, PriorityGroups: []string{"a"}},
		{Durable: "slow", Metadata: joined, MaxAckPending: 77, InactiveThreshold: time.Hour, MaxRequestMaxBytes: 1000, MaxWaiting: 2, PauseUntil: new(time.Now().Add(time.Hour))},
		{Durable: "foreign", MaxDeliver: 5},
	} {
		_, err := a.js.CreateConsumer(t.Context(), "shop", c)
		check.OK(t, err)
	}
	_, err := a.js.CreatePushConsumer(t.Context(), "shop", jetstream.ConsumerConfig{Durable: "pushed", Metadata: joined, DeliverSubject: "to"})
	check.OK(t, err)

	r := review(t, a.open(), "").fails("settings", "deliver_subject", "pushed").notes("settings", "max_deliver", "foreign").
		fails("settings", "ack_policy", "pinned").fails("settings", "priority_policy", "pinned")
	for _, name := range []string{"max_deliver", "backoff", "headers_only", "mem_storage", "replay_policy"} {
		r.fails("settings", name, "lossy")
	}
	for _, name := range []string{"max_ack_pending", "inactive_threshold", "max_bytes", "max_waiting", "pause_until"} {
		r.notes("settings", name, "slow")
	}
	check.Equal(t, "whether a sound group is named", strings.Contains(r.String(), `"mail"`), false)
}

func TestLimitsThatKeepTheDoctorOffNATSAreNamed(t *testing.T) {
	t.Parallel()
	a := onNATS(t, natstest.Limits{Streams: 2}.Apply)
	examine(t, a.open(), patient, a.objects).fails("scratch", "max_streams")
	a = onNATS(t, natstest.Limits{Streams: 3}.Apply)
	examine(t, a.open(), patient, a.objects).passes("delay")
	a = onNATS(t, natstest.Limits{Streams: 4}.Apply).use()
	examine(t, a.open(), patient, a.objects).hasNoFailure().has(doctor.Unchecked, "scratch", "max_streams")
	a = onNATS(t, natstest.Limits{Storage: 1<<20 + 1000}.Apply) // the first of its streams fits
	examine(t, a.open(), patient, a.objects).fails("scratch", "max_file")
	check.OK(t, openNATS(t, a.URL(), nats.Config{MaxStreamBytes: 1 << 20}).Connect(t.Context()))
	examine(t, a.open(), patient, a.objects).hasNoFailure().has(doctor.Unchecked, "scratch", "max_file")
	a = onNATS(t, func(o *server.Options) { o.JetStreamMaxStore = 1000 })
	examine(t, a.open(), patient, a.objects).fails("scratch", "max_file_store")
}

func TestRightsOnNATSAreCheckedInTheRealNamespace(t *testing.T) {
	t.Parallel()
	needed := []string{"shop.>", "shop~dead.>", "shop~state.>", "$JS.ACK.>", "_INBOX.>", "$JS.API.CONSUMER.*.shop.>", "$JS.API.CONSUMER.MSG.NEXT.shop.>",
		"$JS.API.STREAM.*.shop", "$JS.API.STREAM.*.shop~dead", "$JS.API.STREAM.*.shop~state"}
	user := func(name string, publish []string, subscribe string) *server.User {
		return &server.User{Username: name, Password: "hunter2", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: publish}, Subscribe: &server.SubjectPermission{Allow: []string{subscribe}},
		}}
	}
	a := onNATS(t, func(o *server.Options) {
		o.NoAuthUser = "admin"
		o.Users = []*server.User{
			{Username: "admin", Password: "admin"}, user("least", needed, "_INBOX.>"), user("less", slices.Delete(slices.Clone(needed), 2, 4), "_INBOX.>"),
			user("private", []string{">"}, "own.>"),
		}
	}).use()
	as := func(name, parameters string) report {
		return examine(t, openNATS(t, "nats://"+name+":hunter2@"+a.Addr()+parameters, nats.Config{}), patient, a.objects)
	}
	as("least", "").hasNoFailure().has(doctor.OK, "rights", "").has(doctor.Unchecked, "scratch", "permissions")
	as("less", "").fails("rights", "permissions", "$JS.ACK.shop.>, shop~state.>:")
	check.Contains(t, as("private", "").fails("login", "permissions").String(), "inbox_prefix")
	as("private", "?inbox_prefix=own").passes()
}

func TestANATSThatWantsAnotherWayInSaysWhich(t *testing.T) {
	t.Parallel()
	certs, err := testcert.New(t.TempDir(), "ada")
	check.OK(t, err)
	key, err := nkeys.CreateUser()
	check.OK(t, err)
	public, _ := key.PublicKey()
	seed, _ := key.Seed()
	file := filepath.Join(t.TempDir(), "seed")
	check.OK(t, os.WriteFile(file, seed, 0o600))
	s := natstest.Start(t, func(o *server.Options) {
		o.TLSConfig, o.TLSHandshakeFirst, o.TLSTimeout, o.AuthTimeout = certs.ServerConfig(), true, 60, 60
		o.Nkeys, o.JetStreamDomain = []*server.NkeyUser{{Nkey: public}}, "hub"
	})
	with := func(cfg nats.Config) report {
		cfg.TLS = certs.ClientConfig()
		return examine(t, openNATS(t, "tls://"+s.Addr(), cfg), patient, nothing)
	}
	with(nats.Config{ConnectTimeout: time.Second}).fails("login", "handshake_first")
	check.Contains(t, with(nats.Config{HandshakeFirst: true}).fails("login", "authorization").String(), "nkey_file")
	with(nats.Config{HandshakeFirst: true, NKeyFile: file, Domain: "edge"}).fails("scratch", "domain")
	with(nats.Config{HandshakeFirst: true, NKeyFile: file, Domain: "hub"}).passes()
}

func TestTheDoctorSharesTheServicesCredentialsOnNATS(t *testing.T) {
	t.Parallel()
	s := natstest.Start(t, func(o *server.Options) { o.Authorization = "token" })
	var calls atomic.Int64
	tr := openNATS(t, "nats://"+s.Addr(), nats.Config{Credentials: func(context.Context) (transport.Credentials, error) {
		calls.Add(1)
		return transport.Credentials{Secret: "token", Expires: time.Now().Add(time.Hour)}, nil
	}})
	check.OK(t, tr.Connect(t.Context()))
	review(t, tr, "").hasNoFailure()
	check.Equal(t, "calls of Credentials", calls.Load(), 1)
}

func TestTheDoctorReservesTheStorageThatItsManualSays(t *testing.T) {
	t.Parallel()
	a := onNATS(t, natstest.Hosted)
	e, err := examinerOf(a.open()).Examine("")
	check.OK(t, err)
	check.OK(t, opened(t, e.Scratch, nil).Connect(t.Context()))
	info, err := a.js.AccountInfo(t.Context())
	check.OK(t, err)
	check.Equal(t, "reserved bytes", info.ReservedStore, 9<<20/4)
}

func TestAWrapperThatEmbedsATransportIsExaminedInFull(t *testing.T) {
	t.Parallel()
	tr, err := nats.New(nats.Config{URLs: []string{natstest.Start(t).URL()}})
	wrapper := struct{ transport.Transport }{opened(t, tr, err)}
	examine(t, wrapper, patient, nothing).passes().has(doctor.OK, "clean-up", "")
}
