package nats_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
)

// These are the rows of docs/reference/nats-settings.md.

type (
	streamConfig   = jetstream.StreamConfig
	consumerConfig = jetstream.ConsumerConfig
)

const eventStream, deadStream, stateStream = "holdfast", "holdfast~dead", "holdfast~state"

// withStreams returns a rig whose streams exist, and on which no transport is open.
func withStreams(t *testing.T) *rig {
	r := newRig(t)
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	check.OK(t, tr.Close(r.ctx))
	return r
}

func durable(prefetch int) transport.Subscription {
	return transport.Subscription{Group: "g", Topics: []string{"n"}, Prefetch: prefetch}
}

// everyPathWorks retries, dead-letters, replays and acknowledges an event.
func (r *rig) everyPathWorks(sub transport.Subscription) {
	r.Helper()
	tr := r.open()
	c := r.subscribe(tr, sub)
	r.send(tr, "n", "a")
	r.settle(r.expect(c, "a"), transport.Settlement{Action: transport.Retry, Retries: 1})
	d := r.expect(c, "a")
	check.Equal(r, "retries", d.Retries, 1)
	r.kill(d)
	admin := tr.Capabilities().Admin
	check.OK(r, admin.Sweep(r.ctx, transport.Sweep{Group: sub.Group, Decide: func(transport.Dead) (transport.Fate, bool) { return transport.Replay, true }}))
	r.ack(r.expect(c, "a"))
	r.eventually("the group is empty, and has its member", func() bool {
		status, err := admin.Inspect(r.ctx, sub.Group)
		check.OK(r, err)
		return status == transport.GroupStatus{Members: 1}
	})
	check.List(r, "problems", r.problems.All())
}

func TestStreamSettingsThatWouldBreakAPromiseAreRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		stream, setting string
		change          func(*streamConfig)
	}{
		{eventStream, "subjects", func(c *streamConfig) { c.Subjects = c.Subjects[1:] }},
		{eventStream, "retention", func(c *streamConfig) { c.Retention = jetstream.WorkQueuePolicy }},
		{eventStream, "discard", func(c *streamConfig) { c.Discard = jetstream.DiscardOld }},
		{eventStream, "max_msgs_per_subject", func(c *streamConfig) { c.MaxMsgsPerSubject, c.DiscardNewPerSubject = 5, true }},
		{eventStream, "no_ack", func(c *streamConfig) { c.NoAck = true }},
		{eventStream, "mirror", func(c *streamConfig) {
			c.Subjects, c.Mirror, c.AllowBatchPublish = nil, &jetstream.StreamSource{Name: "other"}, false
		}},
		{eventStream, "inactive_threshold", func(c *streamConfig) { c.ConsumerLimits.InactiveThreshold = time.Hour }},
		{eventStream, "subject_transform", func(c *streamConfig) {
			c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "holdfast.*.n", Destination: "other.{{wildcard(1)}}"}
		}},
		{deadStream, "sealed", func(c *streamConfig) { c.Sealed = true }},
		{stateStream, "allow_msg_counter", func(c *streamConfig) { c.AllowMsgCounter = true }},
		{stateStream, "subject_delete_marker_ttl", func(c *streamConfig) { c.SubjectDeleteMarkerTTL = time.Minute }},
		{stateStream, "max_msg_size", func(c *streamConfig) { c.MaxMsgSize = 100 }},
	} {
		t.Run(c.stream+" "+c.setting, func(t *testing.T) {
			t.Parallel()
			r := withStreams(t)
			if c.setting == "sealed" { // no stream can begin so
				r.server.EditStream(t, c.stream, c.change)
			} else {
				r.server.RemakeStream(t, c.stream, c.change)
			}
			r.isRefused(`"`+c.stream+`"`, c.setting)
		})
	}
}

func TestASettingThatHindersOneUseRefusesOnlyThat(t *testing.T) {
	t.Parallel()
	r := withStreams(t)
	r.server.RemakeStream(t, deadStream, func(c *streamConfig) { c.DenyDelete, c.SubjectDeleteMarkerTTL = true, time.Minute })
	r.server.RemakeStream(t, stateStream, func(c *streamConfig) {
		c.DenyDelete, c.MaxAge, c.MaxMsgs, c.MaxBytes, c.MaxMsgSize = true, time.Hour, 100, 10_000, 1000
	})
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.settle(r.expect(c, "a"), transport.Settlement{Action: transport.Retry, Retries: 1})
	r.kill(r.expect(c, "a"))
	check.Contains(t, strings.Join(r.notices.All(), "\n"), "deny_delete", "max_age", "max_msgs")

	_, _, err := r.sweep(transport.Replay, nil)
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "deny_delete")
	check.List(t, "dead letters", r.mustSweep(transport.Keep), "a")
	r.awaitStored(eventStream, 0)

	_, err = tr.Subscribe(r.ctx, transport.Subscription{Group: "o", Topics: []string{"n"}, Ordered: true, Prefetch: 1})
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "max_msgs", "max_bytes", "max_msg_size")
}

func TestHarmlessStreamSettingsAreAccepted(t *testing.T) {
	t.Parallel()
	r := withStreams(t)
	for _, name := range []string{eventStream, deadStream, stateStream} {
		r.server.RemakeStream(t, name, func(c *streamConfig) {
			c.Subjects = append(c.Subjects, "old."+name+".>")
			c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "old." + name + ".>", Destination: "new." + name + ".>"}
			c.RePublish = &jetstream.RePublish{Source: name + ".>", Destination: "copy." + name + ".>"}
			c.AllowRollup, c.DenyPurge = name == eventStream, name != eventStream
			c.AllowDirect, c.AllowMsgTTL, c.AllowAtomicPublish, c.AllowBatchPublish = true, true, true, true
			c.Compression, c.FirstSeq, c.Duplicates, c.MaxMsgSize = jetstream.S2Compression, 1000, time.Hour, 64<<10
			c.ConsumerLimits.MaxAckPending = 1
		})
	}
	r.everyPathWorks(ordered(2, 10))
}

func TestAStreamThatLosesEventsByChoiceIsLogged(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(*server.Options) {}) // a hosted account has no memory storage
	check.OK(t, r.join(r.open(), "", "n").Close(r.ctx))
	r.server.EditStream(t, eventStream, func(c *streamConfig) { c.MaxAge = time.Hour })
	r.cfg.Namespace = "other"
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	check.OK(t, tr.Close(r.ctx))
	r.server.RemakeStream(t, "other", func(c *streamConfig) { c.PersistMode = jetstream.AsyncPersistMode })
	r.server.RemakeStream(t, "other~dead", func(c *streamConfig) { c.Storage = jetstream.MemoryStorage })
	r.everyPathWorks(durable(1))
	r.eventually("the edit is logged", func() bool { return len(r.notices.All()) == 3 })
	check.Contains(t, strings.Join(r.notices.All(), "\n"), "max_age", "persist_mode", "memory")
}

func TestAnExpiryThatAStreamGetsLaterReachesNoGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.server.EditStream(t, eventStream, func(c *streamConfig) { c.ConsumerLimits.InactiveThreshold = time.Second })
	for _, group := range []string{"g", "new"} {
		_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: group, Topics: []string{"more"}, Prefetch: 1})
		check.Is(t, err, transport.ErrPermanent)
		check.Names(t, err, "inactive_threshold")
	}
	check.Equal(t, "the group's expiry", r.consumerConfig("g").InactiveThreshold, 0)
	r.awaitProblem("inactive_threshold")
	r.send(tr, "n", "a")
	r.expect(c, "a")
}

func (r *rig) consumerConfig(name string) consumerConfig {
	r.Helper()
	js := r.plain()
	defer js.Conn().Close()
	c, err := js.Consumer(r.ctx, eventStream, name)
	check.OK(r, err)
	return c.CachedInfo().Config
}

func TestConsumerSettingsThatWouldBreakAPromiseAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr, js := r.open(), r.plain()
	check.OK(t, tr.Connect(r.ctx))
	for setting, config := range map[string]consumerConfig{
		"ack_policy":      {AckPolicy: jetstream.AckAllPolicy},
		"max_deliver":     {MaxDeliver: 3},
		"backoff":         {BackOff: []time.Duration{time.Second}},
		"headers_only":    {HeadersOnly: true},
		"deliver_subject": {DeliverSubject: "pushed"},
		"replay_policy":   {ReplayPolicy: jetstream.ReplayOriginalPolicy},
		"mem_storage":     {MemoryStorage: true},
		"priority_policy": {PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"a"}},
	} {
		group := strings.ReplaceAll(setting, "_", "-")
		config.Durable = group
		_, err := js.CreateConsumer(r.ctx, eventStream, config)
		check.OK(t, err)
		_, err = tr.Subscribe(r.ctx, transport.Subscription{Group: group, Topics: []string{"n"}, Prefetch: 1})
		check.Is(t, err, transport.ErrPermanent)
		check.Names(t, err, `"`+group+`"`, setting)
	}
}

var stallingEdits = map[string]func(*consumerConfig){
	"max_ack_pending":    func(c *consumerConfig) { c.MaxAckPending = 2 },
	"max_bytes":          func(c *consumerConfig) { c.MaxRequestMaxBytes = 1000 },
	"max_expires":        func(c *consumerConfig) { c.MaxRequestExpires = 10 * time.Millisecond },
	"inactive_threshold": func(c *consumerConfig) { c.InactiveThreshold = time.Hour },
	"filter_subjects":    func(c *consumerConfig) { c.FilterSubjects = c.FilterSubjects[1:] },
}

func (r *rig) editConsumer(name string, change func(*consumerConfig)) {
	r.Helper()
	config := r.consumerConfig(name)
	change(&config)
	_, err := r.plain().UpdateConsumer(r.ctx, eventStream, config)
	check.OK(r, err)
}

func TestConsumerSettingsThatWouldStallAGroupAreOverridden(t *testing.T) {
	t.Parallel()
	for setting, change := range stallingEdits {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			tr := r.open()
			check.OK(t, r.join(tr, "g", "n").Close(r.ctx))
			before := r.consumerConfig("g")
			r.editConsumer("g", change)
			c := r.join(tr, "g", "n")
			check.Same(t, "the consumer", r.consumerConfig("g"), before)
			for _, body := range []string{"a", "b", "c"} {
				r.send(tr, "n", body)
				r.settle(r.expect(c, body), transport.Settlement{Action: transport.Retry, Delay: time.Hour, Retries: 1})
			}
		})
	}
}

func TestAnEditUnderARunningMemberIsOverriddenOrReported(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "a")
	r.expect(c, "a")
	r.editConsumer("g", func(c *consumerConfig) { c.MaxAckPending, c.MaxRequestBatch, c.SampleFrequency = 1, 3, "50%" })
	r.send(tr, "n", "b")
	r.expect(c, "b")
	r.eventually("it is logged", func() bool {
		return slices.ContainsFunc(r.notices.All(), func(n string) bool { return strings.Contains(n, "max_ack_pending 1") })
	})

	_, err := r.plain().PauseConsumer(r.ctx, eventStream, "g", time.Now().Add(time.Hour))
	check.OK(t, err)
	r.awaitProblem("pause_until")
}

func TestAHostedAccountGetsStreamsWithByteLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t).under(field.Hosted)
	r.cfg.MaxDeadLetterBytes = 5 << 20
	r.everyPathWorks(ordered(2, 256))
	for name, want := range map[string]int64{eventStream: 512 << 20, deadStream: 5 << 20, stateStream: 64 << 20} {
		stream, err := r.plain().Stream(r.ctx, name)
		check.OK(t, err)
		check.Equal(t, "max_bytes of "+name, stream.CachedInfo().Config.MaxBytes, want)
	}
	check.Contains(t, r.notices.All()[0], "max_bytes_required", "536870912")
}

func TestAnAccountsLimitsAreNamed(t *testing.T) {
	t.Parallel()
	newRig(t, natstest.Limits{Streams: 2}.Apply).isRefused("maximum number of streams")

	r := newRig(t, natstest.Limits{Consumers: 1}.Apply)
	r.bury("a", "b", "c")
	_, err := r.open().Subscribe(r.ctx, transport.Subscription{Group: "other", Topics: []string{"n"}, Prefetch: 1})
	check.Is(t, err, transport.ErrQuota)
	check.Names(t, err, "maximum consumers")
	_, err = r.plain().CreateConsumer(r.ctx, deadStream, consumerConfig{Durable: "the-last"})
	check.OK(t, err)
	check.List(t, "dead letters", r.mustSweep(transport.Keep), "a", "b", "c")

	r = newRig(t, natstest.Limits{Connections: 1}.Apply)
	tr := r.open()
	c := r.subscribe(tr, ordered(1, 1))
	r.send(tr, "n", "a")
	r.expect(c, "a")
	check.Contains(t, r.notices.All()[0], "leases share the connection")
}
