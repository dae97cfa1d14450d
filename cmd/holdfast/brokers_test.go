package main

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
)

func TestTailShowsWhatPublishSendsOnNATSAndKafka(t *testing.T) {
	for _, url := range []string{natstest.Start(t).URL(), kafkatest.Any(t).URLs()[0]} {
		broker := []string{"--url", url, "--namespace", kafkatest.Namespace()}
		tail := spawn(t, nil, append([]string{"tail", "user.*", "--raw", "--count", "2"}, broker...)...)
		tail.stderr.await("listening for user.*")

		lines := "a\r\n" + strings.Repeat("x", 2<<20) + "\nb"
		spawn(t, func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(lines) }, append([]string{"publish", "user.created"}, broker...)...).ends(1, "line 2")
		if got, want := tail.ends(0).stdout.String(), "user.created\ta\nuser.created\tb\n"; got != want {
			t.Errorf("on %s got %q; want %q", url, got, want)
		}
	}
}

// repairOn takes the dead-letter commands and status through a broker.
func repairOn(t *testing.T, cfg brokerFlags, statusFlags ...string) {
	client, err := openBroker(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, client.Close(context.Background())) })
	holdfast := func(args ...string) *command {
		return spawn(t, nil, append(args, "--url", cfg.URLs[0], "--namespace", cfg.Namespace)...)
	}
	dead := func(args ...string) *command {
		return holdfast(append([]string{"dead", "--group", "test"}, args...)...)
	}
	status := append([]string{"status", "--group", "test", "--json"}, statusFlags...)

	g := join(t, client)
	for _, id := range []string{"one", "two", "three"} {
		g.bury(client, "no route to "+strings.ToUpper(id), letter(id))
	}
	holdfast(status...).ends(0).prints(`"members":1,"dead":3`)
	if len(statusFlags) > 0 {
		holdfast("status", "--group", "test").ends(1, statusFlags[0])
	}
	holdfast("dead", "list", "--group", "other").ends(1, "no such group")
	dead("list").ends(0).prints("to ONE", "to TWO", "to THREE")
	dead("show", "two", "--raw", "--json").ends(0).prints(`"body":"two"`).omits("three")
	dead("replay", "--cause", "to two", "--yes").ends(0, "replayed 1 dead letter")
	g.gets("two")
	dead("purge", "one", "--yes").ends(0, "purged 1 dead letter")
	dead("replay", "--all", "--yes").ends(0, "replayed 1 dead letter")
	g.gets("three")
	holdfast(status...).ends(0).prints(`"dead":0`)

	holdfast("group", "pause", "--group", "other").ends(1, "no such group")
	stop, err := client.Capabilities().Coordinator.WatchPause(t.Context(), "test", func(bool) {}) // as a bus's member does
	check(t, err)
	holdfast("group", "pause", "--group", "test").ends(0).prints("paused")
	holdfast(status...).ends(0).prints(`"paused":true`)
	holdfast("group", "resume", "--group", "test", "--json").ends(0).prints(`{"group":"test","state":"running"}`)
	holdfast(status...).ends(0).omits("paused")

	holdfast("group", "list", "--json").ends(0).prints(`{"group":"test","topics":["#"],"members":1,`)
	holdfast("group", "delete", "--group", "test", "--yes").ends(1, "1 member", "--force")
	stop()
	check(t, g.consumer.Close(t.Context()))
	holdfast("group", "unbind", "--group", "test", "--topic", "#", "--force", "--yes").ends(0, "unbound")
	holdfast("group", "delete", "--group", "test", "--force", "--yes").ends(0, "deleted")
	holdfast("group", "list").ends(0, "found no group")
}

func TestDeadLettersAreRepairedOnNATS(t *testing.T) {
	t.Parallel()
	repairOn(t, brokerFlags{URLs: []string{natstest.Start(t).URL()}, Namespace: "shop"})
}

func TestDeadLettersAreRepairedOnKafka(t *testing.T) {
	t.Parallel()
	repairOn(t, brokerFlags{URLs: kafkatest.Any(t).URLs(), Namespace: kafkatest.Namespace()})
}
