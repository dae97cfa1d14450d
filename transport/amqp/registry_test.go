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

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// command returns a bus as the holdfast command has it, which knows none of the service's settings.
func (r *rig) command() *eventbus.Bus {
	service := r.cfg
	defer func() { r.cfg = service }()
	r.cfg = amqp.Config{URLs: service.URLs, Namespace: service.Namespace, Topology: amqp.LeaveAlone, ManagementURL: service.ManagementURL}
	return r.bus(eventbus.Config{})
}

func (r *rig) describe(g eventbus.Group) eventbus.GroupInfo {
	r.Helper()
	info, err := g.Describe(r.ctx())
	r.must(err)
	return info
}

func (r *rig) groups(ops *eventbus.Bus) (names []string, caveat string) {
	r.Helper()
	list, err := ops.Groups(r.ctx())
	r.must(err)
	for _, g := range list.Groups {
		names = append(names, g.Name)
	}
	return names, list.Caveat
}

func (r *rig) objectsOf(group string) []string {
	return slices.DeleteFunc(r.objects(), func(name string) bool { return !strings.HasSuffix(name, "."+group) })
}

// visited makes a group, and leaves it with no member.
func (r *rig) visited(t transport.Transport, sub transport.Subscription) {
	r.Helper()
	r.must(r.subscribeAs(t, sub).Close(r.ctx()))
}

func (r *rig) taker(c transport.Consumer, topic string) transport.Taker {
	r.Helper()
	taker, err := c.(transport.Yielder).Taker(r.ctx(), topic)
	r.must(err)
	return taker
}

func TestAGroupOfTheFirstReleaseIsReachedByName(t *testing.T) {
	r := shared(t)
	r.asFirstRelease()
	r.must(r.channel().QueueBind(r.name("group.mail"), "dropped", r.cfg.Namespace, false, nil))
	ops, tr := r.command(), r.open()
	g := ops.Group("mail")
	names, caveat := r.groups(ops)
	check.List(t, "the groups", names)
	check.Contains(t, caveat, "management URL")
	r.emit(tr, "dropped")
	info := r.describe(g)
	check.Contains(t, info.Caveat+strings.Join(info.Objects, ""), "management URL", r.name("group.mail"), r.name("dead.mail"))
	check.Equal(t, "the registry's depth after looks", r.depth(r.name("registry")), -1)
	r.refused(g.Rename(r.ctx(), "post"), "not recorded", "management URL")

	r.must(g.Unbind(r.ctx(), "dropped"))
	r.emit(tr, "dropped", "n")
	c := r.subscribeAs(tr, mail)
	r.expectTopics(c, "dropped", "n")
	check.Equal(t, "who takes what still waited", r.taker(c, "dropped"), transport.Unwanted)
	r.must(c.Close(r.ctx()))

	r.must(g.Forced().Delete(r.ctx()))
	check.List(t, "what is left", r.objectsOf("mail"))
}

func TestTheManagementAPIFillsInWhatWasNotRecorded(t *testing.T) {
	t.Parallel()
	r := newRig(t, rabbittest.Start(t, rabbittest.Options{Management: true}))
	r.asFirstRelease()
	r.cfg.ManagementURL = r.node.ManagementURL()
	ops, tr := r.command(), r.open()
	names, caveat := r.groups(ops)
	check.List(t, "the groups and the caveat", append(names, caveat), "mail", "")
	info := r.describe(ops.Group("mail"))
	check.List(t, "the topics and the caveat", append(info.Topics, info.Caveat), "n", "")

	r.send(tr, "before")
	r.must(ops.Group("mail").Rename(r.ctx(), "post"))
	r.send(tr, "after")
	c := r.subscribe(tr, "post", "other")
	r.settle(r.expect(c, "before"), transport.Ack)
	r.expect(c, "after")

	r.cfg.ManagementURL = strings.Replace(r.cfg.ManagementURL, "@", "x@", 1)
	names, caveat = r.groups(r.command())
	check.List(t, "the recorded groups", names, "post")
	r.refused(errors.New(caveat), "401")
}

func TestAReshapeThatIsCutShortIsFinishedByTheSameCall(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]transport.Reshape{"order": {Group: "old", Partitions: 3}, "rename": {Group: "old", Name: "new"}} {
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
				go func() { result <- registry.Reshape(ctx, want) }()
				r.eventually(fmt.Sprint("stage ", stage, " has begun"), func() bool {
					publish(2)
					return len(result) > 0 || amqp.StageOf(t, tr, "old") >= stage
				})
				cut()
				if err := <-result; err != nil {
					check.Is(t, err, transport.ErrUnavailable)
				}
				if amqp.StageOf(t, tr, "old") == 2 {
					for _, group := range []string{"old", cmp.Or(want.Name, "old")} {
						_, err := tr.Subscribe(r.ctx(), subscription(group, "n"))
						r.refused(err, "repeat it")
					}
					r.refused(registry.Reshape(r.ctx(), transport.Reshape{Group: "old", Name: "third"}), "unfinished")
				}
			}
			r.must(registry.Reshape(r.ctx(), want))
			publish(20)

			sub.Group, sub.Partitions = cmp.Or(want.Name, "old"), cmp.Or(want.Partitions, 2)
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

func TestMembersThatJoinAsABacklogEndsKeepTheirConnections(t *testing.T) {
	r := shared(t)
	r.visited(r.open(), subscription("g", "n"))
	r.must(r.command().Group("g").Rename(r.ctx(), "h"))
	for joined := 0; joined < 2 || r.depth(r.name("before.h")) >= 0; joined++ {
		r.subscribe(r.open(), "h", "n")
	}
	r.eventually("only the Reshape's own connection has ended", func() bool { return r.proxy.Accepted()-r.proxy.Open() == 1 })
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

func TestTheRegistryStaysSmallThroughRestarts(t *testing.T) {
	r := shared(t)
	r.cfg.QueueType = amqp.Classic
	tr := r.open()
	for range 2 * amqp.TidyAt {
		r.visited(tr, subscription("g", "n"))
	}
	if depth := r.depth(r.name("registry")); depth > amqp.TidyAt+1 {
		t.Errorf("it has %d messages", depth)
	}
	check.List(t, "served", r.describe(r.command().Group("g")).Served)
	check.Equal(t, "the members that it still names", amqp.RecordedMembers(t, tr), 0)
}

func TestTheRegistryOutlastsAPolicysDeliveryLimit(t *testing.T) {
	r := governed(t, "limit")
	r.join(r.open())
	ops := r.command()
	for range 4 {
		names, _ := r.groups(ops)
		check.List(t, "the groups", names, "g")
	}
}

func TestAMemberThatDiesOrComesBackIsNoticed(t *testing.T) {
	r := shared(t)
	far := newRig(t, r.node)
	far.cfg.Namespace = r.cfg.Namespace
	c := r.subscribe(r.open(), "g", "a")
	far.subscribe(far.open(), "g", "a", "b")
	check.Equal(t, "at first", r.taker(c, "b"), transport.AnotherMember)
	far.proxy.Cut()
	r.eventually("it is missed", func() bool { return r.taker(c, "b") == transport.NoMember })
	far.proxy.Restore()
	r.eventually("it is back", func() bool { return r.taker(c, "b") == transport.AnotherMember })
}

func TestATopicThatIsBoundAgainIsNeverTakenForUnwanted(t *testing.T) {
	r := shared(t)
	tr := r.open()
	r.visited(tr, subscription("g", "a", "b"))
	r.must(r.command().Group("g").Unbind(r.ctx(), "b"))
	older := r.subscribe(tr, "g", "a")
	check.Equal(t, "at first", r.taker(older, "b"), transport.Unwanted)
	r.visited(tr, subscription("g", "a", "b"))
	r.emit(tr, "b")
	r.expect(older, "b")
	check.Equal(t, "then", r.taker(older, "b"), transport.NoMember)
}

func TestAnAccountWithNoRightToTheRegistryStaysHealthy(t *testing.T) {
	r := shared(t)
	r.visited(r.open(), mail)
	user := r.cfg.Namespace
	names := fmt.Sprintf(`^(amq\.default|%s(\.((group|dead)\.mail|retry|orphans|delay\.quorum\.\d+ms))?)$`, user)
	r.node.AddUser(t, user, "secret", rabbittest.Rights{Configure: names, Write: names, Read: names})
	r.cfg.URLs = []string{"amqp://" + user + ":secret@" + r.proxy.Addr()}
	tr := r.open()
	problems, c := r.problems(tr), r.subscribeAs(tr, mail)
	check.Equal(t, "the taker", r.taker(c, "other"), transport.NoMember)
	r.send(tr, "a")
	r.expect(c, "a")
	check.Equal(t, "problems", problems("\n"), 0)
	ops := r.command()
	check.Contains(t, r.describe(ops.Group("mail")).Caveat, "registry cannot be read")
	_, err := ops.Groups(r.ctx())
	r.refused(err, "ACCESS_REFUSED", r.name("registry"))
}
