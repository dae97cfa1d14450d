package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/release"
)

// consumeVariable makes this binary the consumer of a backlog, at the URL that it holds.
const consumeVariable = "HOLDFAST_BENCH_CONSUME"

const largeEvents, deadLetters = 100, 500

func init() {
	roles[consumeVariable] = func() { consumeBacklog(os.Getenv(consumeVariable), os.Args[1]) }
}

// BenchmarkMemory gives the peak resident memory of processes that face large events.
func BenchmarkMemory(b *testing.B) {
	command := filepath.Join(b.TempDir(), "holdfast")
	release.Go(b, "../cmd/holdfast", "build", "-o", command, ".")
	headings := []string{"Consuming 100 events of 10 MB", "The same, ordered", "`dead list` of 500 of 1 MB", "With `--limit 1`"}
	onEachBroker(b, headings, func(b *testing.B, r remote) (row []string) {
		bus := r.open(b)
		for _, group := range []string{"unordered", "ordered"} {
			c, err := bus.Subscribe(b.Context(), backlogOf(group), func(context.Context, *eventbus.Message) error { return nil })
			must(b, err)
			must(b, c.Stop(b.Context()))
		}
		fill(b, bus, "large", largeEvents, 10e6)
		for _, group := range []string{"unordered", "ordered"} {
			consumer := exec.Command(os.Args[0], group)
			consumer.Env = append(os.Environ(), consumeVariable+"="+r.url)
			row = append(row, peak(b, consumer))
		}

		_, err := bus.Subscribe(b.Context(), eventbus.Subscription{Group: "dead", Topics: []string{"bad"}}, func(context.Context, *eventbus.Message) error {
			return eventbus.Permanent(os.ErrInvalid)
		})
		must(b, err)
		fill(b, bus, "bad", deadLetters, 1e6)
		check.Eventually(b, "all are dead", func() bool { return bus.Stats().DeadLettered == deadLetters })
		for _, limit := range []string{"0", "1"} {
			row = append(row, peak(b, exec.Command(command, "dead", "list", "--url", r.url, "--group", "dead", "--limit", limit)))
		}
		return row
	})
}

func backlogOf(group string) eventbus.Subscription {
	return eventbus.Subscription{Group: group, Topics: []string{"large"}, Ordered: group == "ordered"}
}

func fill(b *testing.B, bus *eventbus.Bus, topic string, events, size int) {
	body := make([]byte, size)
	rand.Read(body)
	for n := range events {
		copy(body, usual.body(n))
		must(b, bus.Publish(eventbus.Confirmed(b.Context()), &eventbus.Message{Topic: topic, Key: usual.key(n), Body: body}))
	}
}

// consumeBacklog is slow over its first event, so that the transport fetches all that it will.
func consumeBacklog(url, group string) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	bus, closeIt, err := openURL(url)
	if err != nil {
		log.Panic(err)
	}
	defer closeIt()
	arrived, warm := newTally(largeEvents), time.Now().Add(10*time.Second)
	_, err = bus.Subscribe(ctx, backlogOf(group), func(_ context.Context, m *eventbus.Message) error {
		time.Sleep(time.Until(warm))
		arrived.note(m.Body)
		return nil
	})
	if err != nil || !pace.Wait(ctx, arrived.done) {
		log.Panic(arrived.left.Load(), " events never arrived: ", err)
	}
}

var highWater = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peak runs cmd. It asks /proc, since the peak that wait reports is at least this process's own.
func peak(b *testing.B, cmd *exec.Cmd) string {
	cmd.Stderr = os.Stderr
	must(b, cmd.Start())
	running, ended := context.WithCancel(b.Context())
	var err error
	go func() { err = cmd.Wait(); ended() }()
	kibibytes := 0
	for pace.Sleep(running, 2*time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // it may have just ended
		if found := highWater.FindSubmatch(status); found != nil {
			kibibytes, _ = strconv.Atoi(string(found[1]))
		}
	}
	must(b, err)
	return mebibytes(float64(kibibytes << 10))
}
