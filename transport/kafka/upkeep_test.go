package kafka_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// These tests are of what an operator, or another client, does to Holdfast's own topics.

func TestADeletedTopicOfAGroupIsPutBackAndReported(t *testing.T) {
	for _, name := range []string{"retry.10ms.g", deadTopic, replayTopic, "groups"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.cfg.Partitions = 2
			c := r.subscribe(ordered("g", "n"))
			goRound := func(body string) {
				r.place(1, body)
				r.postpone(r.hold(c, body))
				r.kill(r.hold(c, body))
				r.eventually("the group is known", func() bool {
					_, _, err := r.sweep(transport.Replay)
					return !errors.Is(err, transport.ErrNoGroup)
				})
				r.expect(c, body)
			}
			goRound("a")
			r.awaitBeats(2) // and so a commit
			partitions := r.partitions(r.own(name))
			r.remove(r.own(name))
			r.awaitProblem(r.own(name) + `": it was deleted`)
			r.awaitPartitions(r.own(name), int32(partitions))
			r.awaitBeats(4) // for a rebalance, which would take back a delivery
			goRound("b")
			unordered := ordered("g", "n")
			unordered.Ordered = false
			check.Names(t, r.refusal(unordered), "Ordered")
		})
	}
}

func TestAGroupPutsItselfBackInATopicOfGroupsThatAnotherMadeAgain(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions, r.cfg.NoCreateTopics = 0, true
	for _, name := range []string{r.topic("n"), r.own(deadTopic), r.own("groups")} {
		r.create(name, 1)
	}
	r.idleGroup("m")
	r.join(r.open(), "g", "n")
	r.awaitBeats(2)
	r.deleteTopic(r.own("groups"))
	r.awaitProblem("NoCreateTopics")
	r.create(r.own("groups"), 1)
	keys := map[string]bool{}
	for _, record := range r.read(r.own("groups"), 3) {
		keys[string(record.Key)] = true
	}
	check.Same(t, "the keys", keys, map[string]bool{"g": true, "g m": true, "g n": true})
	r.awaitProblem("lost the group's records")
}

func TestAListingHidesNothingFromAReplay(t *testing.T) {
	r := newRig(t)
	c := r.join(r.open(), "g", "n")
	r.plant(0, "a", "b", "c")
	var listed []string
	check.OK(t, r.operator().Sweep(r.ctx, transport.Sweep{Group: "g", Decide: func(d transport.Dead) (transport.Fate, bool) {
		if listed = append(listed, string(d.Message.Body)); len(listed) == 2 {
			check.List(t, "replayed", r.mustSweep(transport.Replay), "a", "b", "c")
		}
		return transport.Keep, true
	}}))
	check.List(t, "listed", listed, "a", "b", "c")
	r.expect(c, "a", "b", "c")
	r.wantDead()
}

func TestAnUnreadableRecordOfOneGroupStopsNoOther(t *testing.T) {
	r := newRig(t)
	r.cfg.Partitions = 1
	r.idleGroup("n")
	check.OK(t, r.client().ProduceSync(r.ctx,
		&kgo.Record{Topic: r.own("groups"), Key: []byte("bad"), Value: []byte("\xff")},
		&kgo.Record{Topic: r.own("groups"), Key: []byte("bad n"), Value: []byte("{")},
	).FirstErr())
	check.Names(t, r.refusal(transport.Subscription{Group: "bad", Topics: []string{"n"}, Prefetch: 1}), "unreadable", r.own("groups"))
	r.works()
}
