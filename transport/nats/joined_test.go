package nats_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

const streamBytes = 8 << 20 // the hosted profile requires a limit

var retentions = []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy, jetstream.WorkQueuePolicy}

// orders is the stream ORDERS, as its owner sees it.
type orders struct {
	jetstream.Stream
	r  *rig
	js jetstream.JetStream
}

// joinOrders makes the stream, and has the rig's transports join it.
func (r *rig) joinOrders(retention jetstream.RetentionPolicy) orders {
	r.Helper()
	js := r.plain()
	stream, err := js.CreateStream(r.ctx, streamConfig{Name: "ORDERS", Subjects: []string{"order.>"}, Retention: retention, MaxBytes: streamBytes})
	check.OK(r, err)
	r.cfg.Streams = []string{"ORDERS"}
	return orders{stream, r, js}
}

func (o orders) send(subject string, bodies ...string) {
	o.r.Helper()
	for _, body := range bodies {
		_, err := o.js.Publish(o.r.ctx, subject, []byte(body))
		check.OK(o.r, err)
	}
}

func (o orders) info() *jetstream.StreamInfo {
	o.r.Helper()
	info, err := o.Info(o.r.ctx)
	check.OK(o.r, err)
	return info
}

func (o orders) addConsumer(config consumerConfig) jetstream.Consumer {
	o.r.Helper()
	c, err := o.CreateConsumer(o.r.ctx, config)
	check.OK(o.r, err)
	return c
}

func placed(group string) transport.Subscription {
	return transport.Subscription{Group: group, Topics: []string{"order.placed"}, Prefetch: 10, Ephemeral: group == ""}
}

func TestAnExistingStreamIsReadAndWrittenUnderItsRealSubjects(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions {
		for _, inOrder := range []bool{false, true} {
			t.Run(retention.String()+"/ordered="+strconv.FormatBool(inOrder), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				stream := r.joinOrders(retention)
				settings := stream.info().Config
				tr, sub := r.open(), placed("g")
				sub.Ordered = inOrder
				c := r.subscribe(tr, sub)

				stream.send("order.placed", "theirs")
				r.settle(r.expect(c, "theirs"), transport.Settlement{Action: transport.Retry, Retries: 1})
				d := r.expect(c, "theirs")
				check.List[any](t, "topic and retries", []any{d.Message.Topic, d.Retries}, "order.placed", 1)
				r.kill(d)
				check.List(t, "replayed", r.mustSweep(transport.Replay), "theirs")
				replay := r.expect(c, "theirs")
				check.Same(t, "the replay", replay.Message.ID+" "+replay.Message.Topic, d.Message.ID+" order.placed")
				r.ack(replay)
				check.Equal(t, "messages that the stream has had", stream.info().State.LastSeq, 1)

				check.Equal(t, "the subject", r.overhear("order.>", text("order.placed", "ours")).Subject, "order.placed")
				r.ack(r.expect(c, "ours"))
				r.awaitStatus(transport.GroupStatus{Members: 1})
				check.OK(t, c.Close(r.ctx))
				r.wantGroups("g")
				check.OK(t, r.registry().Delete(r.ctx, "g"))
				check.List(t, "what is left", slices.DeleteFunc(r.objects(), func(name string) bool { return name == "order.placed" }))
				check.Same(t, "the stream's settings", stream.info().Config, settings)
				r.wasUndisturbed()
			})
		}
	}
}

func TestAKeysEventsKeepTheirOrderAcrossAJoinedStreamAndTheNamespace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.joinOrders(jetstream.LimitsPolicy)
	tr := r.open()
	theirs, ours := r.subscribe(tr, placed("theirs")), r.join(tr, "ours", "n")
	events := series(200)
	for i, m := range events {
		if i/5%2 == 1 {
			m.Topic = "order.placed"
		}
	}
	conn := r.plain().Conn()
	written, err := conn.SubscribeSync("order.placed")
	check.OK(t, err)
	check.OK(t, conn.Flush())
	bus := r.asyncBus(nil)
	check.OK(t, tr.Publish(r.ctx, events[:100]...))
	check.OK(t, bus.Publish(r.ctx, events[100:]...))
	for _, m := range events {
		r.ack(r.expect(map[string]transport.Consumer{"n": ours, "order.placed": theirs}[m.Topic], string(m.Body)))
	}
	for range len(events) / 2 { // a batch over two streams would fail at each change, and be sent again
		m, err := written.NextMsgWithContext(r.ctx)
		check.OK(t, err)
		if strings.HasSuffix(m.Reply, "$FI") {
			t.Fatalf("event %s went to the joined stream in a batch", m.Data)
		}
	}
}

func TestAProgramThatOnlyWritesToAJoinedStreamMakesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.joinOrders(jetstream.LimitsPolicy)
	r.cfg.Streams, r.cfg.URLs[0] = nil, r.cfg.URLs[0]+"?stream=ORDERS"
	r.send(r.open(), "order.placed", "a")
	account, err := r.plain().AccountInfo(r.ctx)
	check.OK(t, err)
	check.Equal(t, "streams", account.Streams, 1)
	r.awaitStored("ORDERS", 1)
}

func TestANewGroupStartsInThePastOfAStreamThatRetains(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	stream.send("order.placed", "first", "second")
	second, err := stream.GetMsg(r.ctx, 2)
	check.OK(t, err)
	tr := r.open()
	start := func(group string, at transport.Start) transport.Consumer {
		sub := placed(group)
		sub.Start = at
		return r.subscribe(tr, sub)
	}
	oldest, timed, present := start("g", transport.Start{Oldest: true}), start("timed", transport.Start{At: second.Time}), start("present", transport.Start{})
	r.expect(start("", transport.Start{Oldest: true}), "first")
	stream.send("order.placed", "third")
	r.expect(timed, "second")
	r.expect(present, "third")
	for _, body := range []string{"first", "second", "third"} {
		r.ack(r.expect(oldest, body))
	}
	check.OK(t, oldest.Close(r.ctx))
	stream.send("order.placed", "fourth")
	r.expect(start("g", transport.Start{Oldest: true}), "fourth")
}

func TestWhatAStreamCannotGiveIsRefusedByName(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.joinOrders(jetstream.WorkQueuePolicy)
	_, err := r.plain().CreateStream(r.ctx, streamConfig{Name: "NEWS", Subjects: []string{"news.*"}, Retention: jetstream.InterestPolicy, NoAck: true, MaxBytes: streamBytes})
	check.OK(t, err)
	r.cfg.Streams = []string{"ORDERS", "NEWS"}
	tr := r.open()
	type sub = transport.Subscription
	for words, s := range map[string]sub{
		`stream "holdfast" keeps an event only`: {Topics: []string{"n"}, Start: transport.Start{Oldest: true}},
		"retention is interest":                 {Topics: []string{"news.a"}, Start: transport.Start{Oldest: true}},
		"Start.At":                              {Topics: []string{"order.a"}, Start: transport.Start{At: time.Unix(1, 0)}},
		"ephemeral":                             {Topics: []string{"order.a"}, Ephemeral: true},
		"Partitions is 2":                       {Topics: []string{"order.a"}, Ordered: true, Partitions: 2},
		"write # for it":                        {Topics: []string{"order.>"}},
		"words after #":                         {Topics: []string{"order.#.eu"}},
		"a group of its own":                    {Topics: []string{"order.a", "n"}},
		`both stream "NEWS" and`:                {Topics: []string{"*.a"}},
	} {
		if s.Prefetch = 1; !s.Ephemeral {
			s.Group = "g"
		}
		_, err := tr.Subscribe(r.ctx, s)
		check.Is(t, err, transport.ErrUnsupported)
		check.Names(t, err, words)
	}
	check.Names(t, tr.Publish(r.ctx, text("order.>", "")), "wildcard")
	check.Names(t, tr.Publish(r.ctx, text("news.a", "")), "no_ack")
	r.subscribe(tr, placed("first"))
	_, err = tr.Subscribe(r.ctx, placed("second"))
	check.Is(t, err, transport.ErrPermanent)
	check.Names(t, err, "workqueue")
	r.wantGroups("first")

	r.cfg.Namespace = "other"
	_, err = r.open().Subscribe(r.ctx, placed("first"))
	check.Names(t, err, `namespace "holdfast", not "other"`)
	r.cfg.Namespace, r.cfg.Streams = "", nil
	_, err = r.open().Subscribe(r.ctx, placed("first"))
	check.Names(t, err, `reads stream "ORDERS"`, "the namespace's own stream")
	r.cfg.Streams = []string{"ORDRES"}
	r.isRefused("ORDRES", "Streams")
}

func TestAGroupOnAJoinedStreamIsUnboundRenamedAndOrderedByName(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			stream, tr := r.joinOrders(retention), r.open()
			c := r.join(tr, "g", "order.placed", "order.paid")
			stream.send("order.placed", "done", "retried")
			r.ack(r.expect(c, "done"))
			r.settle(r.expect(c, "retried"), transport.Settlement{Action: transport.Retry, Retries: 2})
			check.OK(t, c.Close(r.ctx))
			check.OK(t, r.registry().Unbind(r.ctx, "g", "order.paid"))
			stream.send("order.paid", "unwanted")
			stream.send("order.placed", "waiting")
			r.reshape(transport.GroupChange{Group: "g", NewName: "h"})
			r.reshape(transport.GroupChange{Group: "h", Ordered: true})

			sub := placed("h")
			sub.Ordered = true
			c = r.subscribe(tr, sub)
			check.Equal(t, "retries", r.expect(c, "retried").Retries, 2)
			r.expect(c, "waiting")
			check.Equal(t, "consumers", stream.info().State.Consumers, 1)
			check.OK(t, r.registry().Unbind(r.ctx, "h", "order.placed"))
			check.OK(t, c.Close(r.ctx))
			stream.send("order.shipped", "of no pattern")
			info, err := stream.Consumer(r.ctx, "h")
			check.OK(t, err)
			check.Equal(t, "events for a group with no pattern", info.CachedInfo().NumPending, 0)
		})
	}
}

func TestAnotherProgramsConsumerIsUsedAsItIs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	theirs := stream.addConsumer(consumerConfig{Durable: "g", FilterSubjects: []string{"order.placed", "order.paid"}})
	settings := theirs.CachedInfo().Config
	stream.send("order.paid", "from before the move")
	tr := r.open()
	_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: "g", Topics: []string{"order.shipped"}, Prefetch: 1})
	check.Names(t, err, "order.paid", "order.shipped")

	c := r.subscribe(tr, placed("g"))
	r.kill(r.expect(c, "from before the move"))
	check.Contains(t, strings.Join(r.notices.All(), "\n"), "max_ack_pending is 1000")
	check.OK(t, c.Close(r.ctx))
	groups := r.registry()
	check.Names(t, groups.Unbind(r.ctx, "g", "order.placed"), "another program")
	check.Names(t, groups.Change(r.ctx, transport.GroupChange{Group: "g", NewName: "h"}), "another program")
	check.OK(t, groups.Delete(r.ctx, "g"))
	r.awaitObjects("ORDERS/g", "order.paid", "order.paid", "order.placed")
	info, err := theirs.Info(r.ctx)
	check.OK(t, err)
	check.Same(t, "its settings", info.Config, settings)
}

func TestALostConsumerOfAJoinedStreamGoesOnWithWhatTheStreamHas(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	stream.send("order.placed", "before the group")
	c := r.subscribe(r.open(), placed("g"))
	r.proxy.Cut()
	check.OK(t, stream.DeleteConsumer(r.ctx, "g"))
	stream.send("order.placed", "meanwhile")
	r.proxy.Restore()
	r.ack(r.expect(c, "meanwhile"))

	check.OK(t, stream.js.DeleteStream(r.ctx, "ORDERS"))
	r.awaitProblem(`stream "ORDERS" is gone`)
	r.joinOrders(jetstream.LimitsPolicy).send("order.placed", "in the new stream")
	r.expect(c, "in the new stream")
}

func TestAMirrorAndATransformedStreamAreReadUnderTheSubjectsThatTheyStore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	stream.send("order.placed", "a")
	for topic, config := range map[string]streamConfig{
		"order.placed": {Name: "MIRROR", Mirror: &jetstream.StreamSource{Name: "ORDERS"}},
		"eu.placed": {Name: "SOURCED", Subjects: []string{"other"}, Sources: []*jetstream.StreamSource{{
			Name: "ORDERS", SubjectTransforms: []jetstream.SubjectTransformConfig{{Source: "order.*", Destination: "eu.{{wildcard(1)}}"}},
		}}},
	} {
		config.MaxBytes = streamBytes
		_, err := stream.js.CreateStream(r.ctx, config)
		check.OK(t, err)
		r.cfg.Streams = []string{config.Name}
		r.expect(r.subscribe(r.open(), transport.Subscription{Group: config.Name, Topics: []string{topic}, Prefetch: 1, Start: transport.Start{Oldest: true}}), "a")
	}
}

// Asked for both at once, the server skips to the first event of a filter that has none before the time.
func TestAStartAtATimeSkipsNoEventOfAnyPattern(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	stream.send("order.placed", "early", "first")
	stream.send("order.paid", "second", "third")
	first, err := stream.GetMsg(r.ctx, 2)
	check.OK(t, err)
	sub := transport.Subscription{Group: "g", Topics: []string{"order.paid", "order.placed"}, Prefetch: 1, Start: transport.Start{At: first.Time}}
	r.expect(r.subscribe(r.open(), sub), "first")
	made, err := stream.Consumer(r.ctx, "g")
	check.OK(t, err)
	check.List(t, "filters", made.CachedInfo().Config.FilterSubjects, sub.Topics...)
}

func TestTheServersMarkerOfAnEmptySubjectIsNoEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	r.server.EditStream(t, "ORDERS", func(c *streamConfig) {
		c.AllowMsgTTL, c.SubjectDeleteMarkerTTL, c.MaxAge, c.Duplicates = true, time.Hour, time.Second, 0
	})
	tr := r.open()
	check.OK(t, r.subscribe(tr, placed("g")).Close(r.ctx))
	stream.send("order.placed", "expires")
	r.eventually("the marker is stored", func() bool { return stream.info().State.LastSeq == 2 })
	r.server.EditStream(t, "ORDERS", func(c *streamConfig) { c.MaxAge = 0 })
	stream.send("order.placed", "next")
	r.expect(r.subscribe(tr, placed("g")), "next")
}

func TestTheDoctorNamesAJoinedStreamsLimitsAndWritesNothingToIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stream := r.joinOrders(jetstream.LimitsPolicy)
	r.server.EditStream(t, "ORDERS", func(c *streamConfig) { c.MaxAge = time.Hour })
	e, err := r.open().Capabilities().Admin.(exam.Examiner).Examine("")
	check.OK(t, err)
	defer func() { check.OK(t, e.Scratch.Close(r.ctx)) }()
	check.Contains(t, fmt.Sprint(e.Review(r.ctx)), "ORDERS", "max_age")
	r.send(e.Scratch, "order.placed", "a test")
	check.Equal(t, "messages", stream.info().State.Msgs, 0)
}

func TestAGroupIsToldWhenItsTopicMovesToAnotherStream(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.joinOrders(jetstream.LimitsPolicy)
	tr := r.open()
	r.join(tr, "theirs", "order.placed")
	r.join(tr, "ours", "n")
	r.server.EditStream(t, "ORDERS", func(c *streamConfig) { c.Subjects = []string{"n"} })
	r.awaitProblem(`group "theirs" reads stream "ORDERS", but "order.placed" is now in the namespace's own stream`)
	r.awaitProblem(`group "ours" reads the namespace's own stream, but "n" is now in stream "ORDERS"`)
}
