package main

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestASummaryGroupsCausesAndItsIDsPickThem(t *testing.T) {
	y := newGraveyard(t)
	y.bury(y.mem, "no account DE-ab", &transport.Message{ID: "rare", Topic: "t", Body: []byte(`{"iban":"DE-ab"}`)})
	for n := range 3 {
		y.bury(y.mem, "order "+strconv.Itoa(n)+" timed out", letter("e"+strconv.Itoa(n)))
	}
	table := y.dead("", "summary", "--redact", "iban").ends(0).omits("DE-ab").stdout.String()
	found := regexp.MustCompile(`^COUNT +FIRST +LAST +CAUSE ID +CAUSE\n3 +\S+Z +\S+Z +(\w+) +order \* timed out\n1 .* no account \[redacted\]\n$`).FindStringSubmatch(table)
	if found == nil {
		t.Fatalf("the summary is:\n%s", table)
	}
	y.dead("", "summary", "--json", "--key", "e1").ends(0).prints(`{"cause_id":"` + found[1] + `","cause":"order * timed out","count":1,"first":`).omits("account")
	y.holds("rare", "e0", "e1", "e2")

	y.dead("", "purge", "--cause-id", "timed out", "--yes").ends(1, "--cause takes")
	y.dead("", "purge", "--cause-id", found[1], "--limit", "2", "--yes").ends(0, "purged 2")
	y.holds("rare", "e2")
	newGraveyard(t).dead("", "summary").ends(0, "has no dead letter")
}

func TestAReplayWithARateStopsIfItsEventsDieAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		y := graveyard{group{t: t}, newMemory(t, memory.Config{})}
		bus, closeBus, err := eventbus.Provide(y.mem.Peer(), eventbus.Config{Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		defer closeBus()
		var fixed atomic.Bool
		_, err = bus.Subscribe(t.Context(), eventbus.Subscription{Group: "test", Topics: []string{"t"}}, func(context.Context, *eventbus.Message) error {
			if fixed.Load() {
				return nil
			}
			return eventbus.Permanent(errors.New("broken"))
		})
		check(t, err)
		for n := range 40 {
			check(t, bus.Publish(t.Context(), letter(strconv.Itoa(n))))
		}
		synctest.Wait()

		y.dead("", "replay", "--all", "--yes", "--rate", "0").ends(1, "the rate is 0")
		y.dead("", "replay", "--all", "--yes", "--keep-going").ends(1, "needs --rate")
		y.dead("", "replay", "--all", "--yes", "--rate", "100", "--json").ends(1, "being dead-lettered again", "replayed 10 of 40").prints(`"done":10`)
		synctest.Wait()
		y.dead("", "replay", "--all", "--yes", "--rate", "100", "--keep-going").ends(0, "replayed 40")
		synctest.Wait()
		check(t, bus.Group("test").Pause(t.Context()))
		y.dead("", "replay", "--all", "--yes", "--rate", "100", "--timeout", "30s").ends(1, "--timeout", "waiting for the group to be resumed", "replayed 0 of 40")
		check(t, bus.Group("test").Resume(t.Context()))
		fixed.Store(true)
		y.dead("", "replay", "--all", "--yes", "--rate", "1").ends(0, "replayed 40 dead letters")
		y.holds()
	})
}
