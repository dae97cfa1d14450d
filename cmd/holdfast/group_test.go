package main

import (
	"context"
	"database/sql"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// withMail returns a broker whose group "mail" has a member and an event, and a way to run holdfast group on it.
func withMail(t *testing.T) (member transport.Consumer, group func(typed string, args ...string) *command) {
	mem := newMemory(t, memory.Config{})
	member, err := mem.Subscribe(t.Context(), transport.Subscription{Group: "mail", Topics: []string{"user.*", "order.paid"}, Prefetch: 1})
	check(t, err)
	check(t, mem.Publish(t.Context(), &transport.Message{Topic: "order.paid"}))
	return member, func(typed string, args ...string) *command {
		return startOn(t, mem, strings.NewReader(typed), append([]string{"group"}, args...)...)
	}
}

func TestGroupsAreListedWithTopicsAndCounts(t *testing.T) {
	_, group := withMail(t)
	group("", "pause", "--group", "mail").ends(0)
	group("", "list").ends(0).prints("GROUP  MEMBERS  BACKLOG  DEAD", "mail   1        1        0", "paused  order.paid user.*")
	group("", "list", "--json").ends(0).prints(`{"group":"mail","topics":["order.paid","user.*"],"members":1,"backlog":1,"dead":0,"paused":true}`)
}

func TestDeleteSaysWhatAsksAndRefusesAGroupInUse(t *testing.T) {
	member, group := withMail(t)
	group("y\n", "delete", "--group", "mail").ends(1, "1 member, 1 event waiting", "--force")
	check(t, member.Close(t.Context()))
	group("", "delete", "--group", "mail", "--yes").ends(1, "0 members, 1 event waiting", "nothing was changed")
	group("y\n", "delete", "--group", "mail", "--force", "--dry-run").ends(0, `would delete group "mail"`, `queue "mail"`)
	group("n\n", "delete", "--group", "mail", "--force").ends(1, "nothing was changed")
	group("", "list").ends(0).prints("mail")
	group("y\n", "delete", "--group", "mail", "--force", "--json").ends(0, "go on?").prints(`{"action":"delete","group":"mail"}`)
	group("", "delete", "--group", "mail", "--yes").ends(1, "no such group")
}

func TestUnbindWaitsUntilNoMemberSubscribes(t *testing.T) {
	member, group := withMail(t)
	group("", "unbind", "--group", "mail", "--yes").ends(1, "--topic")
	group("", "unbind", "--group", "mail", "--topic", "user.*", "--yes").ends(1, "still subscribes", "--force")
	check(t, member.Close(t.Context()))
	for _, flag := range []string{"--yes", "--dry-run"} {
		group("", "unbind", "--group", "mail", "--topic", "user.created", flag).ends(1, "not bound", "user.*")
	}
	group("", "unbind", "--group", "mail", "--topic", "user.*", "--dry-run").ends(0, "would unbind")
	group("", "list").ends(0).prints("user.*")
	group("yes\n", "unbind", "--group", "mail", "--topic", "user.*").ends(0, "discard", "unbound")
	group("", "list").ends(0).prints("order.paid").omits("user.*")
}

func TestOrderNeedsAStoppedGroup(t *testing.T) {
	member, group := withMail(t)
	group("", "order", "--group", "mail", "--yes").ends(1, "stop the service first")
	check(t, member.Close(t.Context()))
	group("", "order", "--group", "mail", "--partitions", "65", "--yes").ends(1, "from 1 to 64")
	group("", "order", "--group", "mail", "--partitions", "4", "--yes").ends(0, "with 4 partitions")
	group("", "list", "--json").ends(0).prints(`"ordered":true`)
}

func TestRenameTakesTheInboxAlongAndCanDoSoLater(t *testing.T) {
	member, group := withMail(t)
	file := filepath.Join(t.TempDir(), "app.db")
	db, err := sql.Open("sqlite", file)
	check(t, err)
	defer db.Close()
	inbox, err := outbox.NewInbox(db, outbox.InboxConfig{Dialect: outbox.SQLite})
	check(t, err)
	check(t, inbox.Migrate(t.Context()))
	check(t, inbox.Advance(t.Context(), "mail", "k", 7))
	wantVersionIn := func(name string) {
		t.Helper()
		if version, err := inbox.Last(t.Context(), name, "k"); version != 7 {
			t.Fatalf("the inbox has version %d for %s, and error %v", version, name, err)
		}
	}

	group("", "rename", "--group", "mail", "--to", "post", "--inbox-db", file, "--yes").ends(1, "stop the service first")
	check(t, member.Close(t.Context()))
	group("", "rename", "--group", "mail", "--to", "post", "--inbox-db", file, "--inbox-table", "typo", "--yes").ends(1, "not set up")
	wantVersionIn("mail")
	group("", "rename", "--group", "mail", "--to", "post", "--inbox-db", file, "--yes").ends(0, "with its inbox records")
	wantVersionIn("post")

	group("", "rename", "--group", "post", "--to", "notify", "--yes").ends(0, "without inbox records")
	group("", "rename", "--group", "post", "--to", "notify", "--inbox-db", file, "--yes").ends(0, "no longer has")
	wantVersionIn("notify")
	group("", "list", "--json").ends(0).prints(`"group":"notify"`, `"backlog":1`).omits("mail", "post")
}

func TestOnlyCommandsThatUseTheManagementURLMindAMalformedOne(t *testing.T) {
	node := rabbittest.Shared(t)
	client, err := openBroker(brokerFlags{URLs: []string{node.URL()}, Namespace: "malformed"})
	check(t, err)
	t.Cleanup(func() { check(t, client.Close(context.Background())) })
	join(t, client).bury(client, "failed", letter("one"))
	holdfast := func(args ...string) *command {
		return spawn(t, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, managementVariable+"=ada:hunter2@127.0.0.1") },
			append(args, "--url", node.URL(), "--namespace", "malformed")...)
	}
	holdfast("status", "--group", "test", "--json").ends(0).prints(`"dead":1`)
	holdfast("dead", "list", "--group", "test").ends(0).prints("one")
	holdfast("group", "list").ends(1, "management").omits("hunter2")
	holdfast("group", "delete", "--group", "test", "--dry-run").ends(1, "management").omits("hunter2")
}
