package contracts

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
)

// These are the two schemas of the event that is the Nth of its key.
type (
	orderV1 struct {
		Key string
		N   int
	}
	orderV2 struct {
		Customer string
		Number   int
	}
)

var (
	placedV1 = eventbus.NewTopic[orderV1]("order.placed").WithKey(func(o orderV1) string { return o.Key })
	placedV2 = eventbus.NewTopic[orderV2]("order.placed").WithKey(func(o orderV2) string { return o.Customer }).
			WithSchemaVersion(2, eventbus.Upgrade(placedV1, func(o orderV1) (orderV2, error) { return orderV2{o.Key, o.N}, nil }))
)

// customers is enough keys to reach every partition.
const customers = 16

// deploy is a group whose members read one version or two. It has no retries, so a spent attempt is a dead letter.
type deploy struct {
	*rig
	sub       eventbus.Subscription
	publisher *eventbus.Bus
	group     eventbus.Group
	members   []*eventbus.Bus
	rounds    int

	mu      sync.Mutex
	handled map[orderV1]bool
}

func onEachDeploy(t *testing.T, test func(*deploy)) {
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			for name, sub := range map[string]eventbus.Subscription{"unordered": {}, "ordered": {Ordered: true, Partitions: 2}} {
				t.Run(name, func(t *testing.T) {
					d := &deploy{rig: newRig(t, b, field.Chosen(t)), sub: sub, handled: map[orderV1]bool{}}
					d.sub.Group, d.sub.Concurrency, d.sub.Retry.Retries = group, 4, new(0)
					d.publisher = d.bus(eventbus.Config{})
					d.group = d.publisher.Group(group)
					test(d)
					if d.log.Count("~v2") > 0 {
						d.Error("the log takes a version for a topic")
					}
				})
			}
		})
	}
}

func TestANewerVersionWaitsForItsMember(t *testing.T) {
	onEachDeploy(t, func(d *deploy) {
		older := d.startOlder()
		d.publish(1, 2, 1, 2)
		check.Eventually(d, "the older member to leave an event", func() bool { return older.Stats().Released > 0 })
		d.startNewer()
		d.publish(2, 1)
		d.awaitAll()
		check.Equal(d, "the warnings of a topic with no member", d.log.Count("no member subscribes"), 0)

		info := d.awaitMembers(2)
		check.List(d, "the group's topics", info.Topics, placedV1.Name())
		check.List(d, "the topics that its members serve", info.Served, placedV1.Name())
		list, err := d.publisher.Groups(d.ctx)
		check.OK(d, err)
		check.Equal(d, "the number of groups", len(list.Groups), 1)
		if routing := d.routing(); !strings.Contains(routing, "order.placed") || strings.Contains(routing, "v2.order") {
			d.Errorf("the broker should know of the topic, and not of its version:\n%s", routing)
		}
	})
}

// The wait is over by the second event that the older member sees, so only its knowledge of the other keeps them alive.
func TestAnOlderMemberLeavesEventsToANewerOneForLongerThanItWouldWaitForOne(t *testing.T) {
	onEachDeploy(t, func(d *deploy) {
		d.sub.UnmatchedWait = time.Nanosecond
		// RabbitMQ deals partitions by chance, so it may take another pair for the older member to get one.
		check.Eventually(d, "an older member to leave events", func() bool {
			d.stopMembers()
			older := d.startOlder()
			d.startNewer()
			d.awaitMembers(2)
			d.publish(2, 1, 2, 2, 1)
			d.awaitAll()
			return older.Stats().Released >= 2
		})
	})
}

// Each older member also has a wildcard, which must not make the other take it for a newer one.
func TestANewerVersionThatNoMemberReadsIsDeadLettered(t *testing.T) {
	onEachDeploy(t, func(d *deploy) {
		d.sub.UnmatchedWait = 300 * time.Millisecond
		rest := []eventbus.Route{{Topic: "#", Handler: func(_ context.Context, m *eventbus.Message) error {
			d.Errorf("the wildcard's handler got an event of %s", m.Topic)
			return nil
		}}}
		if d.sub.Ordered && d.broker.name == apacheKafka.name { // such a group reads one Kafka topic
			rest = nil
		}
		d.startOlder(rest...)
		d.startOlder(rest...)
		d.awaitMembers(2)
		published := time.Now()
		d.publish(2)
		for _, letter := range d.awaitDead(d.group, customers) {
			check.Contains(d, letter.Cause, "has schema version 2", "reads up to version 1", "no newer member has come in 300ms")
			check.Equal(d, "the attempts of a dead letter", letter.Attempts, 1)
			if waited := letter.Time.Sub(published); waited < d.sub.UnmatchedWait {
				d.Errorf("an event was dead-lettered after only %v", waited)
			}
		}

		d.stopMembers()
		d.startNewer()
		_, err := d.group.Replay(d.ctx, eventbus.DeadFilter{All: true})
		check.OK(d, err)
		d.awaitAll()
	})
}

func (d *deploy) startOlder(more ...eventbus.Route) *eventbus.Bus {
	return d.start(append([]eventbus.Route{placedV1.Route(d.handle)}, more...)...)
}

func (d *deploy) startNewer() {
	d.start(placedV2.Route(func(ctx context.Context, o orderV2) error { return d.handle(ctx, orderV1{o.Customer, o.Number}) }))
}

func (d *deploy) start(routes ...eventbus.Route) *eventbus.Bus {
	member := d.bus(eventbus.Config{})
	d.subscribe(member, d.sub, routes...)
	d.members = append(d.members, member)
	return member
}

func (d *deploy) stopMembers() {
	for _, member := range d.members {
		check.OK(d, member.Close(d.ctx))
	}
	d.members = nil
}

func (d *deploy) handle(ctx context.Context, o orderV1) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch delivery := eventbus.DeliveryFrom(ctx); {
	case o.Key != delivery.Key:
		d.Errorf("an event of %s was read as %+v", delivery.Key, o)
	case delivery.Attempt != 1:
		d.Errorf("%+v came as attempt %d", o, delivery.Attempt)
	case d.sub.Ordered && o.N > 0 && !d.handled[orderV1{o.Key, o.N - 1}]:
		d.Errorf("%+v passed the event before it", o)
	}
	d.handled[o] = true
	return nil
}

// publish sends each customer's next event in each of the versions.
func (d *deploy) publish(versions ...int) {
	d.Helper()
	var msgs []*eventbus.Message
	for _, version := range versions {
		for i := range customers {
			key := fmt.Sprint("customer ", i)
			m, err := placedV1.Message(orderV1{key, d.rounds})
			if version == 2 {
				m, err = placedV2.Message(orderV2{key, d.rounds})
			}
			check.OK(d, err)
			msgs = append(msgs, m)
		}
		d.rounds++
	}
	check.OK(d, d.publisher.Publish(eventbus.Confirmed(d.ctx), msgs...))
}

// awaitAll waits until every event is handled, and checks that none is a dead letter.
func (d *deploy) awaitAll() {
	d.Helper()
	check.Eventually(d, "every event to be handled", func() bool {
		for _, member := range d.members {
			if member.Stats().DeadLettered > 0 {
				d.Fatalf("an event was dead-lettered: %s", d.awaitDead(d.group, 1)[0].Cause)
			}
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		return len(d.handled) == d.rounds*customers
	})
	check.Equal(d, "the dead letters", len(d.dead(d.group)), 0)
}

// awaitMembers waits until the broker knows of n members, and of what they subscribe to.
func (d *deploy) awaitMembers(n int) (info eventbus.GroupInfo) {
	d.Helper()
	check.Eventually(d, fmt.Sprint("the group to have ", n, " members"), func() bool {
		var err error
		info, err = d.group.Describe(d.ctx)
		check.OK(d, err)
		return info.Members == n && len(info.Served) > 0
	})
	return info
}
