package amqp_test

import (
	"errors"
	"fmt"
	"slices"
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

func (r *rig) taker(c transport.Consumer, topic string) transport.Coverage {
	r.Helper()
	taker, err := c.(transport.Yielder).Coverage(r.ctx(), topic)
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
	check.Equal(t, "who takes what still waited", r.taker(c, "dropped"), transport.TopicUnbound)
	r.must(c.Close(r.ctx()))

	r.must(g.Forced().Delete(r.ctx()))
	check.List(t, "what is left", r.objectsOf("mail"))
}

func TestTheRegistryOnANodeOfItsOwn(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Management: true})
	t.Run("TheManagementAPIFillsInWhatWasNotRecorded", func(t *testing.T) { managementFillsIn(newRig(t, node)) })
	t.Run("AnAlarmStopsNeitherAMemberNorALook", func(t *testing.T) {
		r := newRig(t, node)
		tr := r.open()
		r.visited(tr, subscription("g", "n"))
		r.send(tr, "a")
		node.SetMemoryAlarm(t, true)
		r.expect(r.subscribe(r.open(), "g", "n"), "a")
		check.List(t, "the topics", r.describe(r.command().Group("g")).Topics, "n")
		node.SetMemoryAlarm(t, false)
	})
	t.Run("AChangeOutlastsACrashOfTheBroker", func(t *testing.T) { changeOutlastsACrash(newRig(t, node)) })
}

func managementFillsIn(r *rig) {
	t := r.T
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

	r.must(c.Close(r.ctx()))
	r.must(r.channel().QueueBind(r.name("group.post"), "", "amq.headers", false, amqp091.Table{"region": int32(7)}))
	r.refused(ops.Group("post").Rename(r.ctx(), "third"), "amq.headers", "region")

	r.cfg.ManagementURL = strings.Replace(r.cfg.ManagementURL, "@", "x@", 1)
	names, caveat = r.groups(r.command())
	check.List(t, "the recorded groups", names, "post")
	r.refused(errors.New(caveat), "401")
	r.refused(r.command().Group("post").Rename(r.ctx(), "third"), "401")
}

func TestTheRegistryStaysSmallThroughRestarts(t *testing.T) {
	r := shared(t)
	r.cfg.QueueType = amqp.Classic
	tr := r.open()
	for range 2 * amqp.TidyAt {
		r.visited(tr, subscription("g", "n"))
	}
	r.eventually("its messages have been merged", func() bool { return r.depth(r.name("registry")) <= amqp.TidyAt+1 })
	g := r.command().Group("g")
	r.eventually("it names no member", func() bool { return len(r.describe(g).Served)+len(amqp.AliveQueues(t, tr)) == 0 })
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

func TestATopicThatIsBoundAgainIsNeverTakenForUnwanted(t *testing.T) {
	r := shared(t)
	tr := r.open()
	r.visited(tr, subscription("g", "a", "b"))
	r.must(r.command().Group("g").Unbind(r.ctx(), "b"))
	older := r.subscribe(tr, "g", "a")
	check.Equal(t, "at first", r.taker(older, "b"), transport.TopicUnbound)
	r.visited(tr, subscription("g", "a", "b"))
	r.emit(tr, "b")
	r.expect(older, "b")
	check.Equal(t, "then", r.taker(older, "b"), transport.HandledByNone)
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
	r.knowsNoTaker(c)
	r.send(tr, "a")
	r.expect(c, "a")
	check.Equal(t, "problems", problems("\n"), 0)
	ops := r.command()
	check.Contains(t, r.describe(ops.Group("mail")).Caveat, "registry cannot be read")
	_, err := ops.Groups(r.ctx())
	r.refused(err, "ACCESS_REFUSED", r.name("registry"))
}

func TestARunningMemberLeavesUnboundWhatWasUnboundByForce(t *testing.T) {
	r := shared(t)
	r.cfg.AckTimeout, r.cfg.RequireRoute = time.Second, true // the first is also how often it binds again
	tr, g := r.open(), r.command().Group("g")
	r.subscribe(tr, "g", "a", "b", "c")
	r.must(g.Forced().Unbind(r.ctx(), "a"))
	for range 2 { // so that a whole round has begun since
		r.must(r.channel().QueueUnbind(r.name("group.g"), "c", r.cfg.Namespace, nil))
		r.eventually("it has bound its topics again", func() bool { return tr.Publish(r.ctx(), &transport.Message{Topic: "c"}) == nil })
	}
	check.Is(t, tr.Publish(r.ctx(), &transport.Message{Topic: "a"}), transport.ErrPermanent)
	check.List(t, "the topics", r.describe(g).Topics, "b", "c")

	r.subscribe(tr, "g", "a")
	r.emit(tr, "a")
}

func TestDeleteLeavesNoBindingOfAFormerName(t *testing.T) {
	r := shared(t)
	_, err := r.channel().QueueDeclare(r.name("theirs"), true, false, false, false, nil)
	r.must(err)
	r.cfg.Queues = map[string]amqp.Queue{"gone-guest": {Name: r.name("theirs"), Existing: true}}
	tr, ops := r.open(), r.command()
	r.visited(tr, transport.Subscription{Group: "gone-own", Topics: []string{"n"}, Ordered: true, Partitions: 2})
	r.visited(tr, subscription("gone-guest", "n"))
	traces := func() []string {
		return slices.DeleteFunc(r.node.Bindings(t), func(b string) bool {
			return !strings.Contains(b, r.cfg.Namespace) || !strings.Contains(b, "gone-") && !strings.Contains(b, "theirs")
		})
	}
	for _, name := range []string{"gone-own", "gone-guest"} {
		r.must(ops.Group(name).Rename(r.ctx(), name+"2"))
	}
	check.Contains(t, strings.Join(traces(), "\n"), r.name("partition.1.gone-own")+`"`)
	for _, name := range []string{"gone-own2", "gone-guest2"} {
		r.must(ops.Group(name).Forced().Delete(r.ctx()))
	}
	check.List(t, "the bindings that are left", traces())
	check.Equal(t, "the depth of the other owner's queue", r.depth(r.name("theirs")), 0)
}

func TestARenameSaysSoIfAGroupMayHaveHadOtherBindings(t *testing.T) {
	r := shared(t)
	r.asFirstRelease()
	tr := r.open()
	var notices check.Record[string]
	tr.Observe(transport.Observer{Notice: notices.Add})
	r.visited(tr, mail)
	registry := tr.Capabilities().Registry
	r.must(registry.Change(r.ctx(), transport.GroupChange{Group: "mail", NewName: "post"}))
	check.Contains(t, strings.Join(notices.All(), "\n"), `"mail"`, `["n"]`, "management URL")
	shape, err := registry.Describe(r.ctx(), "post")
	r.must(err)
	check.Equal(t, "the caveat, now that it has no others", shape.Caveat, "")
}
