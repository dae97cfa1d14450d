//go:build unix

package main

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// These tests run the command as a process, for its signals, pipes and exit status.

func input(r io.Reader) func(*exec.Cmd) { return func(cmd *exec.Cmd) { cmd.Stdin = r } }

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

// rabbit is a namespace of one test's own on the shared node.
type rabbit struct {
	*rabbittest.Node
	t         *testing.T
	namespace string
}

var namespaces int

func newRabbit(t *testing.T) rabbit {
	namespaces++
	return rabbit{rabbittest.Shared(t), t, "test" + strconv.Itoa(namespaces)}
}

func (r rabbit) spawn(url string, adjust func(*exec.Cmd), args ...string) *command {
	r.t.Helper()
	return spawn(r.t, adjust, append(args, "--url", url, "--namespace", r.namespace)...)
}

func (r rabbit) join() group {
	r.t.Helper()
	client, err := openBroker(brokerFlags{URLs: []string{r.URL()}, Namespace: r.namespace})
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, client.Close(context.Background())) })
	return join(r.t, client)
}

func TestTailShowsWhatPublishSendsInItsNamespaceOnly(t *testing.T) {
	r, other := newRabbit(t), newRabbit(t)
	tail := spawn(t, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, urlVariable+"="+r.URL()) },
		"tail", "user.*", "--raw", "--count", "2", "--namespace", r.namespace)
	tail.stderr.await("listening for user.*")

	other.spawn(r.URL(), input(strings.NewReader("x\n")), "publish", "user.created").ends(0, "no group was subscribed")
	r.spawn(r.URL(), input(strings.NewReader("a\r\nb")), "publish", "user.created", "--url", r.URLVia(faultnet.DeadAddr(t))).ends(0)
	if got, want := tail.ends(0).stdout.String(), "user.created\ta\nuser.created\tb\n"; got != want {
		t.Errorf("got %q; want %q", got, want)
	}
	r.spawn(r.URL(), input(strings.NewReader("c\n")), "publish", "user.created").ends(0, "no group was subscribed")
}

func TestLookingIntoAGroupDeclaresNothing(t *testing.T) {
	r := newRabbit(t)
	r.spawn(r.URL(), input(nil), "status", "--group", "g").ends(1, "check --group and --namespace")
	r.spawn(r.URL(), input(nil), "dead", "purge", "--group", "g", "--all", "--dry-run").ends(1, "check --group and --namespace")
	ch, err := r.Dial(t).Channel()
	check(t, err)
	if err := ch.ExchangeDeclarePassive(r.namespace, "topic", true, false, false, false, nil); err == nil || !strings.Contains(err.Error(), "NOT_FOUND") {
		t.Errorf("looking for the namespace's exchange gave %v; want NOT_FOUND", err)
	}
}

func TestPublishLosesNothingWhenTheLinkIsCut(t *testing.T) {
	const last = 10_000
	r := newRabbit(t)
	g, proxy := r.join(), faultnet.New(t, r.Addr())
	stdin, w := pipe(t)
	c := r.spawn(r.URLVia(proxy.Addr()), input(stdin), "publish", "t")

	write(t, w, numbers(1, last/2))
	g.gets("1")
	proxy.Cut()
	go func() { _, _ = io.WriteString(w, numbers(last/2+1, last)); _ = w.Close() }()
	c.stderr.await("waiting for the broker")
	proxy.Restore()
	c.ends(0)

	for seen := 1; seen < last; {
		n, err := strconv.Atoi(string(g.next().Body))
		check(t, err)
		if n > seen+1 {
			t.Fatalf("line %d came before line %d", n, seen+1)
		}
		seen = max(seen, n)
	}
}

func TestTheLongestLineFitsTheBroker(t *testing.T) {
	r := newRabbit(t)
	g, long := r.join(), strings.Repeat("x", maxLine)
	r.spawn(r.URL(), input(strings.NewReader("a\n"+long+"\nb\n")), "publish", "t").ends(0)
	g.gets("a", long, "b")
}

func TestSIGTERMDuringAnOutageReportsTheLoss(t *testing.T) {
	r := newRabbit(t)
	g, proxy := r.join(), faultnet.New(t, r.Addr())
	stdin, w := pipe(t)
	c := r.spawn(r.URLVia(proxy.Addr()), input(stdin), "publish", "t")
	write(t, w, "a\n")
	g.gets("a")
	proxy.Silence()
	write(t, w, "b\n")
	c.stderr.await("waiting for the broker")
	c.signal(syscall.SIGTERM)
	c.ends(1, "terminated", "not confirmed, but may have arrived")
}

func TestAWrongPasswordFailsWithoutWaitingForInput(t *testing.T) {
	r := newRabbit(t)
	stdin, _ := pipe(t)
	url := strings.Replace(r.URL(), r.Password(), r.Password()+"-wrong", 1)
	for _, name := range []string{"publish", "tail"} {
		if said := r.spawn(url, input(stdin), name, "t").ends(1, "password").stderr.String(); strings.Contains(said, r.Password()) {
			t.Errorf("%s said: %s", name, said)
		}
	}
}

func TestTailEndsCleanlyOnSIGINT(t *testing.T) {
	r := newRabbit(t)
	c := r.spawn(r.URL(), nil, "tail", "#")
	c.stderr.await("listening")
	c.signal(os.Interrupt)
	if said := c.ends(0).stderr.String(); said != "holdfast: listening for #\n" {
		t.Errorf("it said %q", said)
	}
}

func TestTailEndsCleanlyOnAClosedPipe(t *testing.T) {
	r := newRabbit(t)
	reader, stdout := pipe(t)
	check(t, reader.Close())
	c := r.spawn(r.URL(), func(cmd *exec.Cmd) { cmd.Stdout = stdout }, "tail", "#", "--raw")
	c.stderr.await("listening")
	r.spawn(r.URL(), input(strings.NewReader("a\n")), "publish", "t").ends(0)
	if said := c.ends(0).stderr.String(); said != "holdfast: listening for #\n" {
		t.Errorf("it said %q", said)
	}
}

func TestOnlyStatusNeedsTheNameOfAGroupsOwnQueue(t *testing.T) {
	r := newRabbit(t)
	queue := r.namespace + "-legacy"
	repairOn(t, brokerFlags{URLs: []string{r.URL()}, Namespace: r.namespace, Queues: map[string]string{"test": queue}}, "--queue", queue)
}

func TestAResendThatReachesNoGroupFails(t *testing.T) {
	r, a := newRabbit(t), newArchive(t, letter("a"), letter("b"))
	withKeys := func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, keysVariable+"="+keyText("a")) }
	r.spawn(r.URL(), withKeys, "events", "resend", "a", "b", "--yes", "--db", a.env[dbVariable]).
		ends(1, "no group is subscribed to t", `resent 0 of 2 events, and stopped at "a"`)
}
