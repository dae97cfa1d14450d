//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestASpoolTakesEventsWithTheBrokerDownAndDrainsInOrder(t *testing.T) {
	r, spool := newRabbit(t), filepath.Join(t.TempDir(), "events.spool")
	g, dead := r.join(), r.URLVia(faultnet.DeadAddr(t))
	var want []string
	for n := range 6000 {
		want = append(want, fmt.Sprint("event ", n))
	}
	r.spawn(dead, input(strings.NewReader(strings.Join(want[:5998], "\n"))), "publish", "n", "--spool", spool).
		ends(0, "connection refused", "5998 events kept in "+spool)

	// A line that was taken is safe, however the process ends.
	stdin, typing := pipe(t)
	killed := r.spawn(dead, input(stdin), "publish", "n", "--spool", spool)
	_, err := io.WriteString(typing, want[5998]+"\n"+strings.Repeat("x", maxLine+1)+"\n")
	check(t, err)
	killed.stderr.await("line 2")
	r.spawn(r.URL(), nil, "spool", "drain", "--spool", spool).ends(1, "in use")
	killed.signal(syscall.SIGKILL)
	killed.ends(-1)

	r.spawn(dead, input(strings.NewReader(want[5999])), "publish", "n", "--spool", spool).ends(0, "6000 events kept")
	r.spawn(dead, nil, "spool", "drain", "--spool", spool).ends(1, "cannot connect", "6000 events kept")
	r.spawn(r.URL(), nil, "spool", "drain", "--spool", spool).ends(0, "6000 events sent")
	g.gets(want...)
	r.spawn(r.URL(), nil, "spool", "drain", "--spool", spool).ends(0, "0 events sent")
}

func TestABadSpoolIsRefusedByName(t *testing.T) {
	notes := filepath.Join(t.TempDir(), "notes.txt")
	check(t, os.WriteFile(notes, []byte("keep me"), 0o600))
	url := "amqp://" + faultnet.DeadAddr(t)
	spawn(t, nil, "publish", "n", "--url", url, "--spool", notes).ends(1, notes, "not a Holdfast spool")
	spawn(t, nil, "publish", "n", "--url", url, "--spool", "").ends(1, "--spool is empty")
	spawn(t, nil, "spool", "drain", "--url", url, "--spool", notes+".typo").ends(1, "no such file")
	spawn(t, nil, "spool", "drain", "--url", url).ends(1, "--spool")
}

func TestSpoolListShowsWhatIsHeldOnceTheServiceLetsGo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.spool")
	list := func(args ...string) *command {
		return startOn(t, nil, nil, append([]string{"spool", "list", "--spool", path}, args...)...)
	}
	list().ends(1, "no such file")
	store, err := disk.Open(path)
	check(t, err)
	check(t, store.Commit([]buffer.Record{
		{Seq: 1, Added: time.Unix(0, 0), Message: &transport.Message{ID: "a", Topic: "t", Key: controls, Body: []byte(`{"pin":"Zq12"}`)}},
		{Seq: 2, Added: time.Unix(1, 0), Message: &transport.Message{ID: "b", Topic: "t", Body: []byte("\xffZq")}},
	}, nil))
	list().ends(1, "in use", "a running service")
	check(t, store.Close())

	list().ends(0, "--raw").prints("1970-01-01T00:00:00.000Z  a ", `{"pin":"[redacted]"}`, "[withheld]").omits("Zq", "\x1b")
	list("--limit", "1").ends(0).omits("withheld")
	list("--raw", "--json").ends(0).prints(`"held_at":"1970-01-01T00:00:01Z"`, "Zq12", `"body_base64":"/1px"`)
}

func TestAListingEndsCleanlyOnAClosedPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "events.spool")
	store, err := disk.Open(path)
	check(t, err)
	check(t, errors.Join(store.Commit([]buffer.Record{{Seq: 1, Message: event("t", "{}")}}, nil), store.Close()))
	reader, stdout := pipe(t)
	check(t, reader.Close())
	spawn(t, func(cmd *exec.Cmd) { cmd.Stdout = stdout }, "spool", "list", "--spool", path).ends(0).omits("holdfast")
}

// slowDisk takes a second to sync.
type slowDisk struct{ buffer.Store }

func (d slowDisk) Commit(add []buffer.Record, remove []uint64) error {
	time.Sleep(time.Second)
	return d.Store.Commit(add, remove)
}

// unconfirming takes events and never answers.
type unconfirming struct{ transport.Transport }

func (unconfirming) Publish(ctx context.Context, _ ...*transport.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestALineThatWasOnItsWayAtASignalIsNotCalledUnsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, err := disk.Open(filepath.Join(t.TempDir(), "events.spool"))
		check(t, err)
		bus, err := eventbus.New(unconfirming{newMemory(t, memory.Config{})}, eventbus.Config{
			Buffer: buffer.Config{Store: slowDisk{store}, Async: true}, Logger: slog.New(slog.DiscardHandler),
		})
		check(t, err)
		var said strings.Builder
		c := &console{out: &said}
		p := &publisher{bus: bus, console: c, failures: newFailures(c), template: eventbus.Message{Topic: "t"}, mayKeep: true}
		signalled, cancel := context.WithTimeout(t.Context(), time.Second/2+watchEvery/2) // a tick would cut the range in two
		defer cancel()
		c.say("%v", p.run(signalled, linesOf(strings.NewReader("a\nb\n"))))
		for _, want := range []string{"lines 1-2: not confirmed, but may have arrived", "nothing from line 3 on was sent"} {
			if !strings.Contains(said.String(), want) {
				t.Errorf("it did not say %q:\n%s", want, &said)
			}
		}
	})
}
