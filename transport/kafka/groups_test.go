package kafka_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// registry has none of the services' settings.
func (r *rig) registry() transport.Registry {
	r.Helper()
	t, cleanUp, err := kafka.Provide(kafka.Config{URLs: r.URLs(), Namespace: r.cfg.Namespace})
	check.OK(r, err)
	r.Cleanup(cleanUp)
	return t.Capabilities().Registry
}

// plantGroup stores a group as the first release does: its order, and then each pattern with its starts.
func (r *rig) plantGroup(at time.Time, group, order string, bindings ...string) {
	r.Helper()
	if r.partitions(r.own("groups")) == 0 {
		r.create(r.own("groups"), 1, "cleanup.policy=compact")
	}
	records := []*kgo.Record{{Topic: r.own("groups"), Key: []byte(group), Value: []byte(order), Timestamp: at}}
	for pair := range slices.Chunk(bindings, 2) {
		records = append(records, &kgo.Record{Topic: r.own("groups"), Key: []byte(group + " " + pair[0]), Value: []byte(pair[1]), Timestamp: at})
	}
	check.OK(r, r.client().ProduceSync(r.ctx, records...).FirstErr())
}

func (r *rig) shape(group string) transport.GroupDescription {
	r.Helper()
	shape, err := r.registry().Describe(r.ctx, group)
	check.OK(r, err)
	return shape
}

func TestAGroupOfTheFirstReleaseIsDescribedOrderedUnboundAndDeleted(t *testing.T) {
	r := newRig(t)
	posts, users := r.topic("posts"), r.topic("users")
	for _, name := range []string{posts, users, r.own(deadTopic)} {
		r.create(name, 2)
	}
	r.plantGroup(time.Now(), "g", "{}", "post.*", fmt.Sprintf(`{%q:[0,0]}`, posts), "users", fmt.Sprintf(`{%q:[0,0]}`, users))
	r.write(users, "a")
	registry := r.registry()
	check.List(t, "topics", r.shape("g").Topics, "post.*", "users")
	check.Equal(t, "backlog", r.status().Backlog, 1)
	check.Is(t, registry.Change(r.ctx, transport.GroupChange{Group: "g", Ordered: true}), transport.ErrUnsupported)
	check.OK(t, registry.Unbind(r.ctx, "g", "users"))
	check.Equal(t, "backlog with no reader", r.status().Backlog, 0)
	check.Names(t, registry.Change(r.ctx, transport.GroupChange{Group: "g", Partitions: 2}), "not Ordered")
	check.Names(t, registry.Change(r.ctx, transport.GroupChange{Group: "g", Ordered: true, Partitions: 1}), "is 1", "has 2")
	check.OK(t, registry.Change(r.ctx, transport.GroupChange{Group: "g", Ordered: true}))
	check.Equal(t, "partitions", r.shape("g").Partitions, 2)
	check.OK(t, registry.Delete(r.ctx, "g"))
	check.List(t, "objects", r.objects(), r.own("groups"), posts, users)
}

func TestAWildcardOutsideAFamilyIsNotOrdered(t *testing.T) {
	r := newRig(t)
	r.send(r.open(), "post.created", "a")
	r.idleGroup("post.*")
	r.plantGroup(time.Now(), "old", "{}", "post.*", fmt.Sprintf(`{%q:[0]}`, r.topic("post.created")))
	for _, group := range []string{"g", "old"} {
		check.Names(t, r.registry().Change(r.ctx, transport.GroupChange{Group: group, Ordered: true}), "can match several")
	}
}

func TestARunningMemberGetsWhatWasPublishedWhileItsTopicWasBoundAndNoMore(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	tr := r.open()
	r.idleGroup("n")
	r.send(tr, "n", "before")
	check.OK(t, r.registry().Unbind(r.ctx, "g", "n"))
	r.send(tr, "n", "between")
	c := r.join(tr, "g", "n")
	r.send(tr, "n", "bound again")
	r.expect(c, "before", "bound again")

	check.OK(t, r.registry().Unbind(r.ctx, "g", "n"))
	r.send(tr, "n", "after")
	r.eventually("the member has passed over it", func() bool {
		answer := ask[*kmsg.OffsetFetchResponse](r, &kmsg.OffsetFetchRequest{Group: r.groupID()})
		return slices.ContainsFunc(answer.Topics, func(t kmsg.OffsetFetchResponseTopic) bool {
			return t.Topic == r.topic("n") && t.Partitions[0].Offset == 4
		})
	})
	taker, err := c.(transport.Yielder).Coverage(r.ctx, "n")
	check.OK(t, err)
	check.Equal(t, "its taker", taker, transport.TopicUnbound)
	check.List(t, "topics", r.shape("g").Topics)
}
