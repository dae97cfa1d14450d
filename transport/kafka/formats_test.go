package kafka

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func sampleEvent() *transport.Message {
	return &transport.Message{
		ID: "order-7", Topic: "order.placed", Key: "kunde ü", Body: []byte("{\"total\":7}\x00\xff"), ContentType: "application/json",
		Headers: map[string]string{"tenant": "a ü", "ce_id": "own"}, Source: "shop", Version: 3, CorrelationID: "first", CausationID: "parent",
		Time: time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC), ExpiresAt: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC),
		ReplyTo: "inbox",
	}
}

type sampleRecord struct {
	Key     string
	Value   []byte
	Headers map[string]string
}

// storedRecord returns the committed record that today's must equal.
func storedRecord(t *testing.T, name string, today record) record {
	t.Helper()
	s := check.Sample(t, name, sampleRecord{string(today.key), today.value, maps.Collect(today.allHeaders)})
	r := record{key: []byte(s.Key), value: s.Value}
	for name, value := range s.Headers {
		r.add(name, value)
	}
	return r
}

func TestRecordsAreReadAndWrittenAsInVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // for a fixed time of day
		m, now := sampleEvent(), time.Now().UTC()
		first := storedRecord(t, "event", newEncoder(0).encode(m, false).decode())
		check.Same(t, "the event", first.decode(m.Topic, partition{}), m)

		retry := first.copyFor(m.ID, m.Time)
		cloudevent.EncodeCopy(m.Topic, transport.Settlement{Action: transport.Retry, Retries: 2, PostponedAt: m.Time}, retry.set)
		retry.add(dueHeader, cloudevent.FormatTime(now.Add(time.Second)))
		retry = storedRecord(t, "retry", retry)
		check.Same(t, "the retry", retry.decode(m.Topic, partition{}), m)
		check.Same(t, "its state", cloudevent.DecodeCopy(retry.allHeaders), cloudevent.Copy{Topic: m.Topic, Retries: 2, PostponedAt: m.Time})

		dead := retry.copyFor(m.ID, m.Time)
		cloudevent.EncodeCopy(m.Topic, transport.Settlement{Action: transport.DeadLetter, Retries: 2, Cause: "no stock: 100%"}, dead.add)
		dead.add(laneHeader, fmt.Sprintf(laneFormat, 1, 6))
		dead = storedRecord(t, "dead", dead)
		check.Same(t, "the dead letter", new(deadLog).open(dead), transport.Dead{Message: m, Cause: "no stock: 100%", Attempts: 3, Time: now})

		replay := dead.copyFor(m.ID, m.Time)
		cloudevent.EncodeReplay(m.Topic, now, replay.add)
		replay = storedRecord(t, "replay", replay)
		check.Same(t, "the replay", replay.decode(m.Topic, partition{}), m)
		check.Same(t, "its state", cloudevent.DecodeCopy(replay.allHeaders), cloudevent.Copy{Topic: m.Topic, DeadAt: now})
	})
}

func TestMarkersAndBindingsAreReadAndWrittenAsInVersion1(t *testing.T) {
	want := marker{Floor: 4, Removed: [][2]int64{{6, 8}, {11, 11}}}
	r := want.record()
	r.key = r.key[:strings.IndexByte(string(r.key), '/')+1] // the rest is random
	got, ok := asMarker(storedRecord(t, "marker", r))
	check.Equal(t, "it is a marker", ok, true)
	check.Same(t, "the marker", got, want)

	start := bindings{"order.*": {"order.placed": {3, 0, 7}}}
	value, err := json.Marshal(start["order.*"])
	check.OK(t, err)
	read := bindings{}
	read.note(new(Transport), "mail", storedRecord(t, "binding", record{key: []byte("mail order.*"), value: value}))
	check.Same(t, "the bindings", read, start)
}

func TestNamesAndPartitionsAreThoseOfVersion1(t *testing.T) {
	all := map[string][]string{}
	for _, namespace := range []string{defaultNamespace, "my_shop"} {
		n := newNames(Config{Namespace: namespace, Families: []Family{{"post.*", "posts"}}})
		for _, topic := range []string{"order.placed", "straße_1.x", "post.created"} {
			name, err := n.topic(topic)
			check.OK(t, err)
			all[namespace] = append(all[namespace], name)
		}
		const group = "mail.v2/ü"
		all[namespace] = append(all[namespace], n.groupID(group), n.bindings(), n.dead(group), n.replay(group), n.retry(group, time.Second))
	}
	all["retry topics"] = slices.Sorted(maps.Keys(newNames(Config{Namespace: defaultNamespace}).retries("mail")))
	check.Sample(t, "names", all)

	partitions := map[string]int32{}
	for _, key := range []string{"", "1", "42", "order-7", "kunde ü", strings.Repeat("k", 33)} {
		partitions[key] = layout{indexes: []int{0, 1, 2, 3, 4, 5}}.partitionOf([]byte(key))
	}
	check.Sample(t, "partitions", partitions)
}

func TestTheRecordsOfAGroupsLifeAreReadAndWrittenAsInVersion1(t *testing.T) {
	at, want := sampleEvent().Time, newGroup("mail")
	want.order = order{Topic: "posts", Partitions: 2}
	want.standing = standing{ID: "mail-service", Inherited: true, LeavingFor: "notify", Arriving: true, Formerly: "post"}
	want.bindings["post.created"] = ends{"posts": {3, 7}}
	want.terms["post.created"] = terms{Sole: "posts", Existing: true, Since: at}
	want.terms["post.deleted"] = terms{Since: at, Old: true, Began: ends{"posts": {1, 2}}, Until: ends{"posts": {8, 9}}}
	got := newGroup("mail")
	got.note(new(Transport), storedRecord(t, "standing", orderRecord("mail", want.order, want.standing)))
	got.note(new(Transport), storedRecord(t, "terms", want.bindingRecord("post.created")))
	got.note(new(Transport), storedRecord(t, "unbound", want.bindingRecord("post.deleted")))
	got.head, got.mentioned = record{}, false
	check.Same(t, "the group", got, want)

	earlier := catalog{fences: map[string][]fence{"posts": {{4}}}}
	topic, all, _ := storedRecord(t, "fences", earlier.withFence("posts", fence{8, 9})).fences()
	check.Same(t, "the fences", map[string][]fence{topic: all}, map[string][]fence{"posts": {{4}, {8, 9}}})

	check.Equal(t, "the topic that is held", string(storedRecord(t, "hold", holdRecord("posts")).key), "posts")
	check.Sample(t, "life-names", []string{newNames(Config{Namespace: "my_shop"}).hold(), movedHeader, fmt.Sprintf(laneFormat, 1, 42), TombstoneHeader})

	marks := check.Sample(t, "read-only", []string{markWith(nil), markWith([]string{"post.*", "user.created"})})
	for i, want := range [][]string{nil, {"post.*", "user.created"}} {
		patterns, ok := readMark(marks[i])
		check.Equal(t, "it is a read-only group's commit", ok, true)
		check.List(t, "its patterns", patterns, want...)
	}
}

func TestOffersAndSharesAreReadAndWrittenAsInVersion1(t *testing.T) {
	owned, needs := []partition{{"posts", 1}}, []need{{Topic: "posts", Index: 1, Event: "post.deleted", Generation: 3}}
	want := offer{Topics: map[string]int32{"posts": 2}, Generation: 4, Sole: "posts", owned: owned, Patterns: []string{"post.*"}, Handles: []string{"post.deleted"}, Needs: needs}
	data, err := want.encode()
	check.OK(t, err)
	got, err := decodeOffer(check.Sample(t, "offer", data))
	check.OK(t, err)
	check.Same(t, "the offer", got, want)

	data, err = encodeShare(owned, needs)
	check.OK(t, err)
	share, inForce, err := decodeShare(check.Sample(t, "share", data))
	check.OK(t, err)
	check.List(t, "the share", share, owned...)
	check.List(t, "its needs", inForce, needs...)
}
