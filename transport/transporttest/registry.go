package transporttest

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

// operator returns a bus that joins no group, as the command's is.
func (r *rig) operator() *eventbus.Bus {
	r.Helper()
	t := r.open()
	if t.Capabilities().Registry == nil {
		r.Skip("the transport has no Registry")
	}
	return r.busOn(t, eventbus.Config{})
}

func (r *rig) describe(g eventbus.Group) eventbus.GroupInfo {
	r.Helper()
	info, err := g.Describe(r.ctx())
	r.must("Describe", err)
	return info
}

func (r *rig) wantGroups(ops *eventbus.Bus, want ...string) {
	r.Helper()
	list, err := ops.Groups(r.ctx())
	r.must("Groups", err)
	var got []string
	for _, g := range list.Groups {
		got = append(got, g.Name)
	}
	r.wantNames("the groups", got, want...)
}

func (r *rig) wantNames(what string, got []string, want ...string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Errorf("%s are %q, want %q", what, got, want)
	}
}

// leave closes c, and waits until the broker knows that its group has no member.
func (r *rig) leave(c transport.Consumer, g eventbus.Group) {
	r.Helper()
	r.must("Close", c.Close(r.ctx()))
	r.awaitNoMember(g)
}

func (r *rig) awaitNoMember(g eventbus.Group) {
	r.Helper()
	r.poll("the group has no member", func() bool { info := r.describe(g); return info.Members+len(info.Served) == 0 })
}

// poll is eventually for a condition that costs the broker some work.
func (r *rig) poll(what string, done func() bool) {
	r.Helper()
	var asked time.Time
	r.eventually(what, func() bool {
		if time.Since(asked) < 200*time.Millisecond {
			return false
		}
		defer func() { asked = time.Now() }()
		return done()
	})
}

// wantGone checks that nothing is left of a group.
func (r *rig) wantGone(ops *eventbus.Bus, group string) {
	r.Helper()
	r.poll("the group is unknown", func() bool { _, err := ops.Group(group).Status(r.ctx()); return errors.Is(err, transport.ErrNoGroup) })
	_, err := ops.Group(group).Describe(r.ctx())
	r.wantError("Describe of a group that is gone", err, transport.ErrNoGroup)
	if r.Objects == nil {
		return
	}
	var left []string
	defer func() {
		if len(left) > 0 {
			r.Errorf("of group %q, the broker still has %q", group, left)
		}
	}()
	r.poll("the broker has no object of the group", func() bool {
		left = slices.DeleteFunc(r.Objects(), func(name string) bool { return !strings.Contains(name, group) })
		return len(left) == 0
	})
}

// fill gives a new group a dead letter, an event that waits for its retry and one in its backlog, and leaves it with no member.
func (r *rig) fill(ops *eventbus.Bus, group string, retry time.Duration) {
	r.Helper()
	t := r.open()
	c := r.join(t, group, "a")
	r.send(t, "a", "dead", "retried")
	r.settle(r.expect(c, "dead"), transport.Settlement{Action: transport.DeadLetter, Cause: "why"})
	r.settle(r.expect(c, "retried"), transport.Settlement{Action: transport.Retry, Delay: retry, Retries: 2})
	r.leave(c, ops.Group(group))
	r.send(t, "a", "waiting")
}

func groupsAreListed(r *rig) {
	ops, t := r.operator(), r.open()
	r.wantGroups(ops)
	r.join(t, "", "a")
	r.join(t, "shop@a.*", "b", "a.*")
	r.subscribe(t, transport.Subscription{Group: "Zähler_1", Topics: []string{"c"}, Prefetch: 1, Ordered: true})
	r.fill(ops, "idle", 10*time.Second)
	r.wantGroups(ops, "Zähler_1", "idle", "shop@a.*")

	shop := ops.Group("shop@a.*")
	r.poll("the member and its topics show", func() bool { info := r.describe(shop); return info.Members == 1 && len(info.Served) == 2 })
	r.wantNames("the topics", r.describe(shop).Topics, "a.*", "b")
	if r.describe(shop).Ordered || !r.describe(ops.Group("Zähler_1")).Ordered {
		r.Error("Describe does not say which group is ordered")
	}
	idle := r.describe(ops.Group("idle"))
	if idle.Dead != 1 || idle.Backlog == 0 || len(idle.Objects) == 0 || !slices.Equal(idle.Topics, []string{"a"}) {
		r.Errorf("a group with no member is described as %+v", idle)
	}
}

func anUnboundTopicComesNoMore(r *rig) {
	ops, t := r.operator(), r.open()
	g := ops.Group("g")
	c := r.join(t, "g", "deploy.a", "deploy.b")
	r.poll("the member's topics show", func() bool { return len(r.describe(g).Served) == 2 })
	r.wantError("Unbind of a topic that a member subscribes to", g.Unbind(r.ctx(), "deploy.b"), transport.ErrInUse)
	r.leave(c, g)
	for range 2 {
		r.must("Unbind", g.Unbind(r.ctx(), "deploy.b"))
	}
	r.wantError("Unbind of a topic that the group never had", g.Unbind(r.ctx(), "deploy.typo"), transport.ErrPermanent)
	r.wantNames("the topics", r.describe(g).Topics, "deploy.a")

	r.send(t, "deploy.b", "unwanted")
	r.send(t, "deploy.a", "wanted")
	c = r.join(t, "g", "deploy.a")
	r.ack(r.expect(c, "wanted"))
	r.expectNothing(c)
	r.leave(c, g)

	c = r.join(t, "g", "deploy.a", "deploy.b")
	r.send(t, "deploy.b", "wanted again")
	r.expect(c, "wanted again")
}

func aRenamedGroupKeepsAll(r *rig) {
	ops, t := r.operator(), r.open()
	r.fill(ops, "formerly", 10*time.Second)
	pauses := t.Capabilities().Coordinator != nil
	if pauses {
		r.must("Pause", ops.Group("formerly").Pause(r.ctx()))
	}
	r.must("Rename", ops.Group("formerly").Rename(r.ctx(), "renamed"))
	r.send(t, "a", "later")
	r.wantGroups(ops, "renamed")
	if info := r.describe(ops.Group("renamed")); info.Paused != pauses || !slices.Equal(info.Topics, []string{"a"}) {
		r.Errorf("the renamed group is %+v", info)
	}
	if pauses {
		r.must("Resume", ops.Group("renamed").Resume(r.ctx()))
	}
	if dead := r.deadLetters("renamed", 1)[0]; string(dead.Message.Body) != "dead" || dead.Message.Topic != "a" || dead.Cause != "why" {
		r.Errorf("the dead letter is %+v", dead)
	}

	c, retries := r.join(t, "renamed", "a"), map[string]int{}
	for len(retries) < 3 {
		d := r.receive(c)
		body := string(d.Message.Body)
		if _, passed := retries["waiting"]; body == "later" && !passed {
			r.Error("an event passed the backlog")
		}
		if body != "dead" && (body != "retried" || d.Retries == 2) { // the others are repeats
			retries[body] = d.Retries
		}
		r.ack(d)
	}
	r.wantGone(ops, "formerly")
}

func aBacklogKeepsItsOrder(r *rig) {
	const each, keys = 100, 7
	ops, t := r.operator(), r.open()
	g := ops.Group("g")
	r.leave(r.join(t, "g", "n"), g)
	r.must("Publish", t.Publish(r.ctx(), stream(0, each, keys)...))
	for range 2 {
		r.must("SetOrdered", g.SetOrdered(r.ctx(), 0))
	}
	r.must("Publish", t.Publish(r.ctx(), stream(each, 2*each, keys)...))
	partitions := r.describe(g).Partitions + 1
	r.must("SetOrdered with more partitions", g.SetOrdered(r.ctx(), partitions))
	r.must("Publish", t.Publish(r.ctx(), stream(2*each, 3*each, keys)...))
	r.must("Rename", g.Rename(r.ctx(), "h"))
	r.must("Publish", t.Publish(r.ctx(), stream(3*each, 4*each, keys)...))

	l := newLedger()
	for range 2 {
		s := eventbus.Subscription{Group: "h", Topics: []string{"n"}, Ordered: true, Partitions: partitions, Concurrency: 4}
		_, err := r.bus(eventbus.Config{}).Subscribe(r.ctx(), s, l.record)
		r.must("Subscribe", err)
	}
	r.awaitAll(4*each, l)
	r.must("order", l.inOrder())
}

func aChangeIsRefused(r *rig) {
	ops, t := r.operator(), r.open()
	busy, idle, unknown := ops.Group("busy"), ops.Group("idle"), ops.Group("unknown")
	c := r.join(t, "busy", "a")
	r.leave(r.join(t, "idle", "b"), idle)
	r.poll("the member shows", func() bool { return r.describe(busy).Members == 1 })
	r.wantError("Rename of a group with a member", busy.Rename(r.ctx(), "other"), transport.ErrInUse)
	r.wantError("SetOrdered of a group with a member", busy.SetOrdered(r.ctx(), 0), transport.ErrInUse)
	r.wantError("Delete of a group with a member", busy.Delete(r.ctx()), transport.ErrInUse)
	r.wantError("Rename to a name that is taken", idle.Rename(r.ctx(), "busy"), transport.ErrPermanent)
	r.wantError("Rename of an unknown group", unknown.Rename(r.ctx(), "other"), transport.ErrNoGroup)
	r.wantError("SetOrdered of an unknown group", unknown.SetOrdered(r.ctx(), 0), transport.ErrNoGroup)
	r.wantError("Unbind of an unknown group", unknown.Forced().Unbind(r.ctx(), "a"), transport.ErrNoGroup)
	r.wantError("Delete of an unknown group", unknown.Forced().Delete(r.ctx()), transport.ErrNoGroup)
	r.wantGroups(ops, "busy", "idle")
	r.send(t, "a", "untouched")
	r.expect(c, "untouched")
}

func aDeletedGroupLeavesNothing(r *rig) {
	ops, t := r.operator(), r.open()
	g := ops.Group("retired")
	r.leave(r.join(t, "bystander", "a"), ops.Group("bystander"))
	r.fill(ops, "retired", min(10*time.Minute, t.Capabilities().MaxDelay)) // one that came due might reach the new group
	if t.Capabilities().Coordinator != nil {
		r.must("Pause", g.Pause(r.ctx()))
	}
	r.wantError("Delete of a group with events", g.Delete(r.ctx()), transport.ErrInUse)
	r.must("a forced Delete", g.Forced().Delete(r.ctx()))
	r.wantGone(ops, "retired")
	r.wantGroups(ops, "bystander")
	r.expect(r.join(t, "bystander", "a"), "dead")

	c := r.join(t, "retired", "b")
	r.send(t, "a", "of the old group's topic")
	r.send(t, "b", "first")
	r.expect(c, "first")
	r.expectNothing(c)
	if info := r.describe(g); info.Dead != 0 || info.Paused || !slices.Equal(info.Topics, []string{"b"}) {
		r.Errorf("a new group of the same name is %+v", info)
	}
}
