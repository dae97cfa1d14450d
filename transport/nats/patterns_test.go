package nats_test

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAnOverwrittenPatternIsPutBackByAMemberWithNoPartition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	first := r.subscribe(tr, ordered(1, 1))
	r.send(tr, "n", "a")
	r.ack(r.expect(first, "a"))
	stale := r.consumerConfig("g")

	// Whichever member gets the partition, the other has a pattern that only it knows.
	join := func(topic string) {
		r.subscribe(r.open(), transport.Subscription{Group: "g", Topics: []string{topic}, Ordered: true, Partitions: 1, Prefetch: 1})
	}
	join("x")
	join("y")
	whole := r.consumerConfig("g")
	_, err := r.plain().UpdateConsumer(r.ctx, eventStream, stale)
	check.OK(t, err)
	r.awaitProblem(`lost the patterns ["x"]`)
	r.awaitProblem(`lost the patterns ["y"]`)
	r.eventually("the filters are whole", func() bool { return slices.Equal(r.consumerConfig("g").FilterSubjects, whole.FilterSubjects) })
}
