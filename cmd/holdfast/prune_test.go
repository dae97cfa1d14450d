package main

import (
	"context"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func connectTo(t *testing.T, cfg brokerFlags) transport.Transport {
	client, err := openBroker(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, client.Close(context.Background())) })
	return client
}

func (v vault) prune(mem *memory.Transport, typed string, args ...string) *command {
	return startWith(v.t, v.env, mem, typed, slices.Concat([]string{"payload", "prune", "--older-than", "7d"}, args)...)
}

func (v vault) keeps(msgs ...*transport.Message) {
	v.t.Helper()
	for _, m := range msgs {
		if !v.has(m) {
			v.t.Fatalf("the body of %q has gone", m.ID)
		}
	}
}

func (v vault) lost(m *transport.Message) {
	v.t.Helper()
	if v.has(m) {
		v.t.Errorf("the body of %q is still there", m.ID)
	}
}

func TestPruneAsksAndKeepsWhatIsYoungOrADeadLetters(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	old, dead, young := v.packLongAgo("old"), v.packLongAgo("dead"), v.pack("young", privateBody)
	y.bury(y.mem, "failed", dead)

	v.prune(y.mem, "y\n", "--dry-run").ends(0, "would delete 1 stored body").prints("20000101T000000Z-")
	v.prune(y.mem, "n\n").ends(1, "this will delete 1 stored body", "20000101T000000Z-", "any other namespace or broker", "nothing was changed")
	v.keeps(old)
	v.prune(y.mem, "y\n", "--json").ends(0, "deleted 1 stored body").prints(`{"action":"prune","picked":1,"done":1}`)
	v.lost(old)
	v.keeps(dead, young)
	v.prune(y.mem, "").ends(0, "no stored body is older")
}

func TestPruneRefusesWhileEventsThatItCannotSeeMayBeOld(t *testing.T) {
	v, mem := newVault(t), newMemory(t, memory.Config{})
	old := v.packLongAgo("old")
	v.prune(mem, "", "--yes").ends(1, "has no group", "--force")

	g := join(t, mem)
	for _, age := range [][]string{nil, {"--older-than", "7"}, {"--older-than", "-7d"}, {"--older-than", "2M"}} {
		startWith(t, v.env, mem, "", append([]string{"payload", "prune", "--yes"}, age...)...).ends(1, "an age such as")
	}
	startWith(t, v.env, mem, "", "payload", "prune", "--yes", "--older-than", "14m").ends(1, "under an hour")

	startOn(t, mem, nil, "group", "pause", "--group", "test").ends(0)
	v.prune(mem, "", "--yes").ends(1, `group "test" in the default namespace is paused`)
	startOn(t, mem, nil, "group", "resume", "--group", "test").ends(0)

	check(t, g.consumer.Close(t.Context()))
	check(t, mem.Publish(t.Context(), old))
	v.prune(mem, "", "--yes").ends(1, "1 event waiting and no member")
	v.prune(mem, "", "--dry-run").ends(1, "would delete 1", "no member")
	v.keeps(old)
	v.prune(mem, "", "--yes", "--force").ends(0, "warning: ", "no member")
	v.lost(old)
}

func TestPruneLooksAgainAfterTheQuestion(t *testing.T) {
	v, y := newVault(t), newGraveyard(t)
	old, dead := v.packLongAgo("old"), v.packLongAgo("dead")
	meanwhile := func(change func()) *command {
		stdin, typing := io.Pipe()
		c := startIn(t, v.env, func() transport.Transport { return y.mem.Peer() }, stdin, "payload", "prune", "--older-than", "7d")
		c.stderr.await("go on?")
		change()
		write(t, typing, "y\n")
		return c
	}
	meanwhile(func() { startOn(t, y.mem, nil, "group", "pause", "--group", "test").ends(0) }).ends(1, "is paused", "deleted 0 of 2")
	startOn(t, y.mem, nil, "group", "resume", "--group", "test").ends(0)

	var unshown *transport.Message
	meanwhile(func() { y.bury(y.mem, "failed", dead); unshown = v.packLongAgo("unshown") }).ends(0, "deleted 1 of 2")
	v.lost(old)
	v.keeps(dead, unshown)
}

// overcounting is a broker that has a dead letter which it does not show, as when somebody else holds it.
type overcounting struct {
	transport.Transport
	transport.Admin
}

func (o overcounting) Capabilities() transport.Capabilities {
	can := o.Transport.Capabilities()
	can.Admin = o
	return can
}

func (o overcounting) Inspect(ctx context.Context, group string) (transport.GroupStatus, error) {
	status, err := o.Admin.Inspect(ctx, group)
	status.Dead++
	return status, err
}

func TestPruneRefusesIfItCouldNotReadEveryDeadLetter(t *testing.T) {
	v, y := newVault(t), newGraveyard(t, "a")
	old := v.packLongAgo("old")
	startIn(t, v.env, func() transport.Transport {
		peer := y.mem.Peer()
		return overcounting{peer, peer.Capabilities().Admin}
	}, nil, "payload", "prune", "--older-than", "7d", "--yes").ends(1, "2 dead letters, and only 1 could be read")
	v.keeps(old)
}

// pruneOn has two namespaces of a broker share a store. refusal is what it says without --force, if it refuses.
func pruneOn(t *testing.T, url, refusal string) {
	v := newVault(t)
	old, kept := v.packLongAgo("old"), []*transport.Message{v.packLongAgo("ours"), v.packLongAgo("theirs")}
	namespaces := []string{kafkatest.Namespace(), kafkatest.Namespace()}
	for i, namespace := range namespaces {
		client := connectTo(t, brokerFlags{URLs: []string{url}, Namespace: namespace})
		join(t, client).bury(client, "failed", kept[i])
	}
	holdfast := func(args ...string) *command {
		return spawn(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader("y\n") },
			append(args, "--url", url, "--namespace", namespaces[0], "--payload-store", v.dir)...)
	}
	prune := []string{"payload", "prune", "--older-than", "36h", "--also-namespace", namespaces[1]}
	if refusal != "" {
		holdfast(prune...).ends(1, refusal)
		v.keeps(old)
		prune = append(prune, "--force")
	}
	holdfast(prune...).ends(0, "deleted 1 stored body")
	v.lost(old)
	v.keeps(kept...)
	holdfast("dead", "show", "--group", "test").ends(0).prints("Lovelace").omits("hunter2")
}

func TestPruneKeepsTheDeadLettersOfEachNamespace(t *testing.T) {
	t.Parallel()
	t.Run("NATS", func(t *testing.T) { pruneOn(t, natstest.Start(t).URL(), "") })
	t.Run("Kafka", func(t *testing.T) { pruneOn(t, kafkatest.Any(t).URLs()[0], "") })
	t.Run("RabbitMQ", func(t *testing.T) { pruneOn(t, rabbittest.Shared(t).URL(), "may be incomplete") })
}

func TestPruneNamesABacklogWhoseAgeItCannotSee(t *testing.T) {
	v, mem := newVault(t), newMemory(t, memory.Config{})
	_, err := mem.Subscribe(t.Context(), transport.Subscription{Group: "slow", Topics: []string{"#"}, Prefetch: 1})
	check(t, err)
	check(t, mem.Publish(t.Context(), v.packLongAgo("one"), v.packLongAgo("two"), v.packLongAgo("three")))
	for _, args := range [][]string{{"--dry-run"}, {"--yes"}} {
		v.prune(mem, "", args...).ends(0, `warning: group "slow" in the default namespace has `, "lose their bodies")
	}
}

func TestPruneSaysHowToIncludeTheDefaultNamespace(t *testing.T) {
	newVault(t).prune(newMemory(t, memory.Config{}), "", "--namespace", "shop", "--also-namespace", "").ends(1, "leave out --namespace")
}
