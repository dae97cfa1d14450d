package nats

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
)

// sampleMark is a consumer that delivers nothing, and says something by being there.
type sampleMark struct {
	Stream, Name  string
	Ack           jetstream.AckPolicy
	Deliver       jetstream.DeliverPolicy
	StartSequence uint64
	Expires       time.Duration
}

func markOf(t *testing.T, s *session, name string) sampleMark {
	t.Helper()
	c, err := s.js.Consumer(t.Context(), s.t.names.state(), name)
	check.OK(t, err)
	info := c.CachedInfo()
	cfg := info.Config
	return sampleMark{info.Stream, cfg.Durable, cfg.AckPolicy, cfg.DeliverPolicy, cfg.OptStartSeq, cfg.InactiveThreshold.Truncate(time.Second)}
}

func (m sampleMark) create(t *testing.T, s *session) {
	t.Helper()
	_, err := s.js.CreateConsumer(t.Context(), m.Stream, jetstream.ConsumerConfig{
		Durable: m.Name, AckPolicy: m.Ack, DeliverPolicy: m.Deliver, OptStartSeq: m.StartSequence, InactiveThreshold: m.Expires,
	})
	check.OK(t, err)
}

// sampleMember returns a member of the group "mail", on a server of its own.
func sampleMember(t *testing.T) (*consumer, *session) {
	t.Helper()
	tr, closeIt, err := Provide(Config{URLs: []string{natstest.Start(t).URL()}, Namespace: "shop"})
	check.OK(t, err)
	t.Cleanup(closeIt)
	c, err := tr.Subscribe(t.Context(), transport.Subscription{Group: "mail", Topics: []string{"order.*"}, Prefetch: 1})
	check.OK(t, err)
	s, err := tr.loop.Connect(t.Context())
	check.OK(t, err)
	return c.(*consumer), s
}

func TestAPauseIsReadAndWrittenAsInVersion1(t *testing.T) {
	c, s := sampleMember(t)
	isPaused := func() bool {
		paused, err := c.t.readPauses(t.Context(), []string{"mail"})
		check.OK(t, err)
		return paused["mail"]
	}
	check.OK(t, admin{c.t}.visit(t.Context(), "mail", func(ctx context.Context, v *visit) error { return v.mark(ctx) }))
	stored := check.Sample(t, "pause", markOf(t, s, "mail"+pausedSuffix))

	check.OK(t, coordinator{c.t}.SetPaused(t.Context(), "mail", false))
	check.Equal(t, "paused with no mark", isPaused(), false)
	stored.create(t, s)
	check.Equal(t, "paused with the sample's mark", isPaused(), true)
}

func TestTheMarksWhileStorageIsFullAreReadAndWrittenAsInVersion1(t *testing.T) {
	c, s := sampleMember(t)
	g, ctx := c.groups[0], t.Context()
	holder := standIn{group: g, term: time.Hour, token: 41}
	check.OK(t, holder.hold(ctx, s))
	fenced, err := s.js.Consumer(ctx, c.t.names.events(), g.name)
	check.OK(t, err)
	stored := check.Sample(t, "storage-full", struct {
		Claim      sampleMark
		MaxExpires time.Duration // of the partition's own consumer
	}{markOf(t, s, g.name), fenced.CachedInfo().Config.MaxRequestExpires})

	check.OK(t, s.js.DeleteConsumer(ctx, stored.Claim.Stream, stored.Claim.Name))
	stored.Claim.create(t, s)
	check.OK(t, holder.fence(ctx, s, stored.MaxExpires))
	other := standIn{group: g, term: time.Hour}
	check.Is(t, other.awaitOthers(ctx, s), errHeldByAnother)
}

func TestMembersMessagesAreReadAndWrittenAsInVersion1(t *testing.T) {
	c := &consumer{id: "A", groups: []*group{{sub: transport.Subscription{Topics: []string{"order.*"}, Handles: []string{"order.placed"}}}}}
	speaker, at := newMembers("A", "", 8), inboxes{defaultInbox, "shop"}
	speaker.pins[3] = pin{member: "A", turn: 2}
	stored := check.Sample(t, "members", struct {
		Present, Pinned, Leaving string
		Owners                   []string // of 8 partitions among 3 members
		Asks, Leaves, Unbound    string
		Rate, Consoles           string
	}{
		present + "A", pinned + speaker.listPins(), leaving + "A", deal(8, []string{"A", "B", "C"}),
		string(c.card(true, false)), string(c.card(false, true)), patternsChanged, at.rate("mail"), at.operators(),
	})

	hearer := newMembers("B", "", 8)
	hearer.hear(stored.Present)
	hearer.hear(stored.Pinned)
	check.Equal(t, "the member is there", hearer.isThere("A"), true)
	check.Equal(t, "the pins", hearer.listPins(), speaker.listPins())
	hearer.hear(stored.Leaving)
	check.Equal(t, "it is there after leaving", hearer.isThere("A"), false)

	var asks, leaves card
	check.OK(t, json.Unmarshal([]byte(stored.Asks), &asks))
	check.OK(t, json.Unmarshal([]byte(stored.Leaves), &leaves))
	check.Same(t, "the card", asks, card{ID: "A", Topics: []string{"order.*"}, Handles: []string{"order.placed"}, Asks: true})
	check.Equal(t, "the other card leaves", leaves.Leaves, true)
}
