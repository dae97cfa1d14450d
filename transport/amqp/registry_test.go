package amqp_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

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

	r.cfg.ManagementURL = strings.Replace(r.cfg.ManagementURL, "@", "x@", 1)
	names, caveat = r.groups(r.command())
	check.List(t, "the recorded groups", names, "post")
	r.refused(errors.New(caveat), "401")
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
