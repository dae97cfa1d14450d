package amqp_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestAReshapeThatIsCutShortIsFinishedByTheSameCall(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]transport.GroupChange{"order": {Group: "old", Partitions: 3}, "rename": {Group: "old", NewName: "new"}} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			sub := transport.Subscription{Group: "old", Topics: []string{"n"}, Prefetch: 50, Ordered: true, Partitions: 2}
			tr, sent := r.open(), 0
			r.visited(tr, sub)
			publish := func(n int) {
				var msgs []*transport.Message
				for ; n > 0; n, sent = n-1, sent+1 {
					msgs = append(msgs, &transport.Message{Topic: "n", Key: strconv.Itoa(sent % 5), Body: []byte(strconv.Itoa(sent))})
				}
				r.must(tr.Publish(r.ctx(), msgs...))
			}
			publish(300)

			// Each call is cut as soon as it has got one stage further, and events come all the while.
			registry := r.open().Capabilities().Registry
			for stage := range amqp.ReshapeStages {
				ctx, cut := context.WithCancel(r.ctx())
				result := make(chan error, 1)
				go func() { result <- registry.Change(ctx, want) }()
				r.eventually(fmt.Sprint("stage ", stage, " has begun"), func() bool {
					publish(2)
					return len(result) > 0 || amqp.StageOf(t, tr, "old") >= stage
				})
				cut()
				if err := <-result; err != nil {
					check.Is(t, err, transport.ErrUnavailable)
				}
				if amqp.StageOf(t, tr, "old") == 2 {
					for _, group := range []string{"old", cmp.Or(want.NewName, "old")} {
						_, err := tr.Subscribe(r.ctx(), subscription(group, "n"))
						r.refused(err, "repeat it")
					}
					r.refused(registry.Change(r.ctx(), transport.GroupChange{Group: "old", NewName: "third"}), "unfinished")
				}
			}
			r.must(registry.Change(r.ctx(), want))
			publish(20)

			sub.Group, sub.Partitions = cmp.Or(want.NewName, "old"), cmp.Or(want.Partitions, 2)
			c, next := r.subscribeAs(tr, sub), []int{0, 1, 2, 3, 4}
			for slices.Min(next) < sent {
				d, err := c.Receive(r.ctx())
				r.must(err)
				switch n, _ := strconv.Atoi(string(d.Message.Body)); {
				case n > next[n%5]:
					t.Fatalf("event %d came before %d", n, next[n%5])
				case n == next[n%5]:
					next[n%5] += 5
				}
				r.settle(d, transport.Ack)
			}
			check.Equal(t, "the holding queue's depth", r.depth(r.name("holding.old")), -1)
		})
	}
}

func TestARenameKeepsWhatOnlyTheServiceKnows(t *testing.T) {
	r := shared(t)
	limits := amqp.Queue{MaxLength: 100, TTL: time.Hour}
	r.cfg.Queues = map[string]amqp.Queue{"old": limits, "new": limits}
	r.cfg.Exchanges = []amqp.Exchange{{Name: r.name("x"), Kind: amqp.Fanout, Topics: []string{"#"}, NameFrom: amqp.Header("event")}}
	tr := r.open()
	c := r.subscribe(tr, "old", "named")
	r.emit(tr, "retried")
	r.must(r.expect(c, "retried").Settle(r.ctx(), transport.Settlement{Action: transport.Retry, Delay: 6 * time.Second, Retries: 1}))
	r.must(c.Close(r.ctx()))
	const urgent = 10 // a quorum queue would let the end mark pass most of these
	for range urgent {
		r.plainPublish(r.name("x"), "key", amqp091.Publishing{Priority: 9, UserId: r.node.User(), Headers: amqp091.Table{"event": "named"}})
	}
	ch := r.channel()
	r.must(ch.Publish("", r.name("group.old"), false, false, amqp091.Publishing{Expiration: "0", Headers: amqp091.Table{"x-holdfast-topic": "expired"}}))
	r.must(r.command().Group("old").Rename(r.ctx(), "new"))
	check.List(t, "what is left", r.objectsOf("old"))

	c, seen := r.subscribeAs(tr, transport.Subscription{Group: "new", Topics: []string{"named"}, Prefetch: 1}), map[string]int{}
	for seen["retried"] == 0 || seen["named"] < urgent {
		d, err := c.Receive(r.ctx())
		r.must(err)
		if m := d.Message; m.Topic == "named" && (m.Priority != 9 || m.Headers["user-id"] != r.node.User() || m.Headers["routing-key"] != "key") {
			t.Fatalf("got %+v", m)
		}
		seen[d.Message.Topic]++
		r.settle(d, transport.Ack)
	}
}

func TestADeadLetterOfTheBrokersKeepsItsCauseThroughARename(t *testing.T) {
	r := shared(t)
	tr := r.unattended(amqp.Queue{TTL: 50 * time.Millisecond})
	r.send(tr, "late")
	r.eventually("it has expired", func() bool { return r.depth(r.name("dead.g")) == 1 })
	ops := r.command()
	r.must(ops.Group("g").Rename(r.ctx(), "h"))
	dead := r.list(ops.Group("h"), 0)
	if len(dead) != 1 || dead[0].Message.Topic != "n" || !strings.Contains(dead[0].Cause, "expired") {
		t.Errorf("the dead letters are %+v", dead)
	}
}

func TestMembersThatDeclareNothingPassABacklogInTurn(t *testing.T) {
	r := shared(t)
	tr := r.open()
	r.visited(tr, subscription("g", "n"))
	r.send(tr, "backlog")
	r.must(r.command().Group("g").Rename(r.ctx(), "h"))
	r.send(tr, "later")
	r.cfg.Topology = amqp.LeaveAlone
	for _, bodies := range [][]string{{"backlog", "later"}, {"last"}} {
		member := r.open()
		problems, c := r.problems(member), r.subscribe(member, "h", "n")
		for _, body := range bodies {
			r.settle(r.expect(c, body), transport.Ack)
		}
		r.must(member.Close(r.ctx()))
		check.Equal(t, "problems", problems("\n"), 0)
		r.send(tr, "last")
	}
}

func TestABacklogWhoseEndMarkWasDroppedStillEnds(t *testing.T) {
	r := shared(t)
	tr := r.open()
	r.visited(tr, subscription("g", "n"))
	r.must(r.command().Group("g").Rename(r.ctx(), "h"))
	dropped, err := r.channel().QueuePurge(r.name("before.h"), false)
	r.must(err)
	check.Equal(t, "the marks that were dropped", dropped, 1)
	r.send(tr, "later")
	r.expect(r.subscribe(tr, "h", "n"), "later")
}

func TestMembersThatJoinAsABacklogEndsKeepTheirConnections(t *testing.T) {
	r := shared(t)
	r.visited(r.open(), subscription("g", "n"))
	r.must(r.command().Group("g").Rename(r.ctx(), "h"))
	for joined := 0; joined < 2 || r.depth(r.name("before.h")) >= 0; joined++ {
		r.subscribe(r.open(), "h", "n")
	}
	r.eventually("only the group change's own connection has ended", func() bool { return r.proxy.Accepted()-r.proxy.Open() == 1 })
}

func TestANewGroupOfAFormerNameKeepsItsRetriesToItself(t *testing.T) {
	r := shared(t)
	tr := r.open()
	r.visited(tr, subscription("g", "n"))
	r.must(r.command().Group("g").Rename(r.ctx(), "h"))
	r.subscribe(tr, "g", "other")
	r.eventually("a retry of the new group does not reach the renamed one", func() bool {
		before := r.depth(r.name("group.h"))
		r.plainPublish(r.name("retry"), r.name("group.g"), amqp091.Publishing{})
		return r.depth(r.name("group.h")) == before
	})
}

func changeOutlastsACrash(r *rig) {
	tr, want := r.open(), transport.GroupChange{Group: "old", NewName: "new", Ordered: true, Partitions: 2}
	r.visited(tr, subscription("old", "n"))
	r.send(tr, "a", "b")
	registry, result := r.open().Capabilities().Registry, make(chan error, 1)
	ctx := r.ctx()
	go func() { result <- registry.Change(ctx, want) }()
	r.eventually("the old queue is being replaced", func() bool { return len(result) > 0 || amqp.StageOf(r.T, tr, "old") >= 1 })
	r.node.Kill(r)
	<-result
	r.node.Restart(r)

	tr = r.open()
	r.eventually("the broker takes events", func() bool { return tr.Publish(r.ctx(), &transport.Message{Topic: "n", Body: []byte("c")}) == nil })
	r.eventually("the change is finished", func() bool {
		err := tr.Capabilities().Registry.Change(r.ctx(), want)
		if !errors.Is(err, transport.ErrUnavailable) {
			r.must(err)
		}
		return err == nil
	})
	r.send(tr, "d")
	c := r.subscribeAs(tr, transport.Subscription{Group: "new", Topics: []string{"n"}, Ordered: true, Partitions: 2})
	var first []string
	for !slices.Contains(first, "d") {
		d, err := c.Receive(r.ctx())
		r.must(err)
		if body := string(d.Message.Body); !slices.Contains(first, body) {
			first = append(first, body)
		}
		r.settle(d, transport.Ack)
	}
	check.List(r, "the events as they first came", first, "a", "b", "c", "d")
}
