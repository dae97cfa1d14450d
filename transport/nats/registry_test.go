package nats_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

// commandAt has only a URL, as the command does.
func (r *rig) commandAt(url string) transport.Capabilities {
	r.Helper()
	t, cleanUp, err := nats.Provide(nats.Config{URLs: []string{url}})
	check.OK(r, err)
	r.Cleanup(cleanUp)
	return t.Capabilities()
}

func (r *rig) registry() transport.Registry { return r.commandAt(r.server.URL()).Registry }

func (r *rig) describe(group string) transport.GroupDescription {
	r.Helper()
	shape, err := r.registry().Describe(r.ctx, group)
	check.OK(r, err)
	return shape
}

func (r *rig) wantGroups(want ...string) {
	r.Helper()
	list, err := r.registry().Groups(r.ctx)
	check.OK(r, err)
	check.List(r, "groups", list.Names, want...)
}

// reshape waits for the members that have left to be forgotten.
func (r *rig) reshape(change transport.GroupChange) {
	r.Helper()
	groups := r.registry()
	var err error
	r.eventually("the group has no member", func() bool { err = groups.Change(r.ctx, change); return !errors.Is(err, transport.ErrInUse) })
	check.OK(r, err)
}

// awaitObjects waits until the server has nothing but want.
func (r *rig) awaitObjects(want ...string) {
	r.Helper()
	var got []string
	defer func() { check.List(r, "objects", got, want...) }()
	check.Eventually(r, "the objects to go", func() bool { got = slices.Sorted(slices.Values(r.objects())); return slices.Equal(got, want) })
}

// withUser lets clients that give no login do anything, and gives the user "u" these rights.
func withUser(rights server.Permissions) func(*server.Options) {
	return func(o *server.Options) {
		o.NoAuthUser, o.Users = "owner", []*server.User{{Username: "owner"}, {Username: "u", Password: secret, Permissions: &rights}}
	}
}

func (r *rig) userURL() string { return "nats://u:" + secret + "@" + r.server.Addr() }

func keyed(key, body string) *transport.Message {
	return &transport.Message{Topic: "n", Key: key, Body: []byte(body)}
}

// stock leaves the ordered group "old" paused, with two dead letters, a replay, a retry and a backlog.
func (r *rig) stock(t transport.Transport) {
	r.Helper()
	sub := ordered(2, 10)
	sub.Group = "old"
	c := r.subscribe(t, sub)
	for _, body := range []string{"replayed", "dead 1", "dead 2"} {
		check.OK(r, t.Publish(r.ctx, keyed("42", body)))
		r.kill(r.expect(c, body))
	}
	check.OK(r, t.Publish(r.ctx, keyed("42", "retried")))
	r.settle(r.expect(c, "retried"), transport.Settlement{Action: transport.Retry, Retries: 2})
	check.OK(r, c.Close(r.ctx))
	first := func(transport.Dead) (transport.Fate, bool) { return transport.Replay, false }
	check.OK(r, t.Capabilities().Admin.Sweep(r.ctx, transport.Sweep{Group: "old", Decide: first}))
	r.sendKeys(t, 0, 10)
	_, err := r.plain().CreateConsumer(r.ctx, stateStream, consumerConfig{Durable: "old@paused"}) // SetPaused would wait for members
	check.OK(r, err)
}

func (r *rig) sendKeys(t transport.Transport, from, to int) {
	r.Helper()
	for n := from; n < to; n++ {
		check.OK(r, t.Publish(r.ctx, keyed(strconv.Itoa(n%5), strconv.Itoa(n))))
	}
}

var restock = transport.GroupChange{Group: "old", NewName: "new", Partitions: 3}

// wantRestocked checks that "new" has all that stock gave "old", and the first events of sendKeys in order.
func (r *rig) wantRestocked(t transport.Transport, events int) {
	r.Helper()
	want := transport.GroupStatus{Backlog: int64(events) + 2, Dead: 2, Paused: true}
	check.Eventually(r, fmt.Sprintf("the status to be %+v", want), func() bool { // in a cluster, a consumer's count can lag
		status, err := t.Capabilities().Admin.Inspect(r.ctx, "new")
		return err == nil && status == want
	})
	var dead []string
	for _, letter := range r.deadLetters("new") {
		dead = append(dead, string(letter.Message.Body))
	}
	check.List(r, "dead letters", dead, "dead 1", "dead 2")

	sub := ordered(3, 50)
	sub.Group = "new"
	c, next := r.subscribe(t, sub), map[string]int{"0": 0, "1": 1, "2": 2, "3": 3, "4": 4}
	for range events + 2 {
		switch d := r.receive(c); string(d.Message.Body) {
		case "retried":
			check.Equal(r, "retries", d.Retries, 2)
		case "replayed":
			check.Equal(r, "it is a replay", d.DeadAt.IsZero(), false)
		default:
			check.Equal(r, "the key's next event", string(d.Message.Body), strconv.Itoa(next[d.Message.Key]))
			next[d.Message.Key] += 5
		}
	}
	check.Eventually(r, "the old name and the keepers to go", func() bool {
		return !slices.ContainsFunc(r.objects(), func(name string) bool {
			return strings.Contains(strings.ReplaceAll(name, "holdfast", ""), "old") || strings.Contains(name, "reshape")
		})
	})
}

// A denied request ends the call at that very step, as a crash would.
func TestAReshapeThatIsCutShortIsFinishedByTheSameCall(t *testing.T) {
	t.Parallel()
	for _, step := range []string{
		"$JS.API.CONSUMER.CREATE.holdfast.new@reshape", "$JS.API.CONSUMER.DELETE.holdfast.old", "$JS.API.CONSUMER.DELETE.holdfast.old@1",
		"holdfast~replay.*", "holdfast~state.retry.>", "$JS.API.STREAM.MSG.DELETE.holdfast~dead", "$JS.API.CONSUMER.DELETE.holdfast~state.old@paused",
		"$JS.API.CONSUMER.CREATE.holdfast.new", "$JS.API.CONSUMER.DELETE.holdfast.new@reshape", "$JS.API.CONSUMER.DELETE.holdfast.old@reshape",
	} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: []string{step}}}))
			tr := r.open()
			r.stock(tr)
			check.Is(t, r.commandAt(r.userURL()).Registry.Change(r.ctx, restock), event.ErrDenied)
			r.sendKeys(tr, 10, 20)
			for range 2 {
				r.reshape(restock)
			}
			r.sendKeys(tr, 20, 25)
			r.wantRestocked(tr, 25)
		})
	}
}

func TestAHalfReshapedGroupTakesNoMemberAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	r := newRig(t, withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.CONSUMER.CREATE.holdfast.new"}}}))
	tr, groups := r.open(), r.registry()
	r.stock(tr)
	check.Is(t, r.commandAt(r.userURL()).Registry.Change(r.ctx, restock), event.ErrDenied)
	for _, name := range []string{"old", "new"} {
		_, err := tr.Subscribe(r.ctx, transport.Subscription{Group: name, Topics: []string{"n"}, Prefetch: 1})
		check.Names(t, err, `a reshape of group "old"`)
	}
	check.Names(t, groups.Change(r.ctx, transport.GroupChange{Group: "old", NewName: "other"}), `name "new", 3 partitions`)
	r.wantGroups("old")
	check.Contains(t, r.describe("old").Caveat, "has not finished")
	check.OK(t, groups.Delete(r.ctx, "old"))
	r.awaitObjects()
}

func TestAReshapeOnAClusterKeepsAll(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	r := newRig(t)
	r.server, r.cfg.URLs, r.cfg.Replicas = cluster[0], cluster.URLs(), 3
	tr := r.open()
	r.eventually("it is connected", func() bool { return tr.Connect(r.ctx) == nil })
	r.stock(tr)
	r.reshape(restock)
	r.sendKeys(tr, 10, 15)
	r.wantRestocked(tr, 15)
}

func TestAReshapeRepeatsNothingThatLiesBeforeTheOldestOpenEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tr := r.open()
	check.OK(t, r.join(tr, "hoarder", "n").Close(r.ctx))
	c := r.subscribe(tr, ordered(4, 10)) // three of its partitions stay idle
	r.sendRun(tr, 0, 3)
	for _, d := range r.expectRun(c, 0, 3) {
		r.ack(d)
	}
	check.OK(t, c.Close(r.ctx))
	r.sendRun(tr, 3, 4)
	r.awaitStatus(transport.GroupStatus{Backlog: 1})
	r.reshape(transport.GroupChange{Group: "g", Partitions: 1})
	r.expect(r.subscribe(tr, ordered(1, 10)), "3")
}

func TestAReplayThatFindsTheStreamFullDuringARenameIsADeadLetterAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.MaxStreamEvents = 1
	check.OK(t, r.bury("a").Close(r.ctx))
	r.awaitStored(eventStream, 0)
	r.mustSweep(transport.Replay)
	r.reshape(transport.GroupChange{Group: "g", NewName: "h"})
	dead := r.deadLetters("h")
	check.Equal(t, "dead letters", len(dead), 1)
	check.Contains(t, dead[0].Cause, "full")
}

func TestAnotherProgramsConsumerIsNoGroup(t *testing.T) {
	t.Parallel()
	r := withStreams(t)
	_, err := r.plain().CreateConsumer(r.ctx, eventStream, consumerConfig{Durable: "audit"})
	check.OK(t, err)
	r.wantGroups()
	check.Is(t, r.registry().Delete(r.ctx, "audit"), transport.ErrNoGroup)
	check.Is(t, r.registry().Change(r.ctx, transport.GroupChange{Group: "audit", Ordered: true}), transport.ErrNoGroup)
	r.awaitObjects("holdfast/audit")
}

func TestAGroupIsDeletedThoughItsStreamsMayNotBePurged(t *testing.T) {
	t.Parallel()
	r := withStreams(t)
	for _, name := range []string{deadStream, stateStream} {
		r.server.RemakeStream(t, name, func(c *jetstream.StreamConfig) { c.DenyPurge = true })
	}
	r.stock(r.open())
	check.OK(t, r.registry().Delete(r.ctx, "old"))
	r.awaitObjects()
}

func TestAReshapeThatLeftTheGroupWholeIsStillSaidToBeUnfinished(t *testing.T) {
	t.Parallel()
	r := newRig(t, withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.CONSUMER.DELETE.>"}}}))
	check.OK(t, r.join(r.open(), "g", "n").Close(r.ctx))
	r.awaitStatus(transport.GroupStatus{})
	check.Is(t, r.commandAt(r.userURL()).Registry.Change(r.ctx, transport.GroupChange{Group: "g", Ordered: true}), event.ErrDenied)
	shape := r.describe("g")
	check.Contains(t, shape.Caveat, "has not finished")
	check.Contains(t, strings.Join(shape.Objects, "\n"), `"g"`, `"g@reshape"`)
}

func TestAHalfReshapedGroupOutlastsARestartOfTheServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, withUser(server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"holdfast~state.retry.>"}}}))
	r.stock(r.open())
	check.Is(t, r.commandAt(r.userURL()).Registry.Change(r.ctx, restock), event.ErrDenied)
	r.server.Restart()
	tr := r.open()
	r.sendKeys(tr, 10, 15)
	r.reshape(restock)
	r.wantRestocked(tr, 15)
}
