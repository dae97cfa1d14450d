package nats

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func sampleEvent() *transport.Message {
	return &transport.Message{
		ID: "order-7", Topic: "order.placed", Key: "kunde ü", Body: []byte("{\"total\":7}\x00\xff"), ContentType: "application/json",
		Headers: map[string]string{"tenant": "a b", "Nats-Rollup": "ü"}, Source: "shop", Version: 3, CorrelationID: "first", CausationID: "parent",
		Time: time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC), ExpiresAt: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
		ReplyTo: "inbox",
	}
}

type sampleMessage struct {
	Subject string
	Header  natsgo.Header
	Data    []byte
}

// storedMessage checks today against the committed message, and that and the first release's against sampleEvent.
func storedMessage(t *testing.T, name string, today *natsgo.Msg, want cloudevent.Copy) sampleMessage {
	t.Helper()
	// The one header that the first release did not write, and which it reads as the content type.
	check.List(t, name+"'s "+typeAttribute, today.Header.Values(typeAttribute), "application/json")
	released := maps.Clone(today.Header)
	released.Del(typeAttribute)
	s := check.Sample(t, name, sampleMessage{today.Subject, released, today.Data})
	for _, header := range []natsgo.Header{s.Header, today.Header} {
		check.Same(t, name, decode(&transport.Message{Topic: "order.placed", Body: s.Data}, header), sampleEvent())
		check.Same(t, name+"'s state", cloudevent.DecodeCopy(fields(header)), want)
	}
	return sampleMessage{today.Subject, today.Header, today.Data}
}

func TestMessagesAreReadAndWrittenAsInVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // for a fixed time of day
		n, m, now := names{"shop"}, sampleEvent(), time.Now().UTC()
		first := storedMessage(t, "event", encode(n.subject(m), m), cloudevent.Copy{})
		check.Equal(t, "the topic", n.topic(first.Subject), m.Topic)

		out := reencode(n.deadSubject("mail"), m, first.Header)
		cloudevent.EncodeCopy(m.Topic, transport.Settlement{Action: transport.DeadLetter, Retries: 2, Cause: "no stock: 100%"}, out.Header.Set)
		dead := storedMessage(t, "dead", out, cloudevent.Copy{Topic: m.Topic, Retries: 2, Cause: "no stock: 100%", Attempts: 3, DeadAt: now})

		out = reencode(n.replaySubject("mail"), m, dead.Header)
		cloudevent.EncodeReplay(m.Topic, now, out.Header.Set)
		storedMessage(t, "replay", out, cloudevent.Copy{Topic: m.Topic, DeadAt: now})
	})
}

func TestADelayedEventIsReadAndWrittenAsInVersion1(t *testing.T) {
	n, m := names{"shop"}, sampleEvent()
	m.DeliverAt = m.Time.Add(time.Hour)
	waiting := encode(n.laterSubject(m), m)
	due := n.forwarded(&jetstream.RawStreamMsg{Subject: waiting.Subject, Header: waiting.Header, Data: waiting.Data, Time: m.Time, Sequence: 7})
	stored := check.Sample(t, "delayed", struct {
		Stream, Consumer   string
		Waiting, Forwarded sampleMessage
	}{n.later(), forwarderName, sampleMessage{waiting.Subject, waiting.Header, waiting.Data}, sampleMessage{due.Subject, due.Header, due.Data}}).Forwarded
	check.Equal(t, "the subject", stored.Subject, n.subject(m))
	check.Same(t, "a copy of the event", decode(&transport.Message{Topic: m.Topic, Body: stored.Data}, inert(stored.Header)), m)
}

func TestAGroupsRecordIsReadAndWrittenAsInVersion1(t *testing.T) {
	p := plan{ID: "7", Group: "mail", Name: "post", Was: 8, Partitions: 3, Created: sampleEvent().Time, From: 41, JoinedFrom: 5}
	check.Same(t, "the plan", check.Sample(t, "plan", p), p)
	check.Sample(t, "joining", map[string][]string{
		"consumer metadata": {unboundKey, streamKey, namespaceKey, planKey, reshapedKey, carriedKey},
		"a keeper":          {"mail" + keeperSuffix},
		"a reshaped group":  {p.mark()},
		"headers of a copy": {spareIDHeader, spareTimeHeader},
	})
}

func TestStateRecordsAreReadAndWrittenAsInVersion1(t *testing.T) {
	at := sampleEvent().Time
	retry := retryRecord{Retries: 2, Deliveries: 5, Due: at.Add(time.Minute), PostponedAt: at}
	check.Same(t, "the retry", check.Sample(t, "retry", retry), retry)
	held := leaseRecord{Holder: "member-1", Term: 10 * time.Second, Done: checkpoint{Through: 9, Time: at, Open: []uint64{4, 7}}}
	check.Same(t, "the lease", check.Sample(t, "lease", held), held)
}

func TestNamesAndSlotsAreThoseOfVersion1(t *testing.T) {
	n := names{"shop"}
	consumer, err := consumerName("mail.v2/ü")
	check.OK(t, err)
	var subjects []string
	var partitions []int
	for _, key := range []string{"", "1", "42", "order-7", "kunde ü"} {
		subjects = append(subjects, n.subject(&transport.Message{Topic: "a>b.100%", Key: key}))
		partitions = append(partitions, partitionOf(key, 5))
	}
	check.Sample(t, "names", map[string]any{
		"streams":               []string{n.events(), n.dead(), n.state()},
		"the stream's subjects": n.eventSubjects(),
		"consumers":             []string{partitionName(consumer, 0), partitionName(consumer, 3)},
		"consumer metadata":     []string{patternsKey, partitionsKey},
		"a group's subjects": []string{
			n.deadSubject(consumer), n.replaySubject(consumer), n.lockSubject(consumer), n.leaseSubject(consumer),
			n.retryPrefix(consumer), inboxes{defaultInbox, "shop"}.members(consumer), inboxes{defaultInbox, "shop"}.roll(consumer),
		},
		"filters":               n.filters(slotsOf(0, 1), []string{"order.*", "post.#"}),
		"a partition's filters": n.filters(slotsOf(0, 8), []string{"order.*"}),
		"subjects of keys":      subjects,
		"partitions of keys":    partitions,
	})
}
