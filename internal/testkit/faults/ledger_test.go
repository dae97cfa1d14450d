//go:build unix

package faults

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// fate is what a publisher said of an event.
type fate int

const (
	inDoubt    fate = iota // it died or failed before it could say: the event may take effect, once
	accepted               // it must take effect, once
	rolledBack             // it must not
)

type entry struct {
	publisher, key string
	fate           fate
	handled        bool
}

// tally is one publisher's progress.
type tally struct {
	accepted, handled int
	newest            int // the highest number among its handled events
}

// ledger knows every event by its number. It lives in the test's own process, which no fault touches.
// An event is offered once only, so no second try can hide a loss.
type ledger struct {
	mu         sync.Mutex
	entries    []entry
	tallies    map[string]tally
	deliveries int // duplicates included
}

// offer enters an event for each key, and returns the first one's number.
func (l *ledger) offer(publisher string, keys []string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := len(l.entries)
	for _, key := range keys {
		l.entries = append(l.entries, entry{publisher: publisher, key: key})
	}
	return first
}

// settle records the fate of those events of b that are still in doubt.
func (l *ledger) settle(b batch, f fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range b.Keys {
		if e := &l.entries[b.First+i]; e.fate == inDoubt {
			if e.fate = f; f == accepted {
				l.count(e.publisher, func(t *tally) { t.accepted++ })
			}
		}
	}
}

// handle records a consumer's word, which shows progress. The verdict goes by the database alone.
func (l *ledger) handle(number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deliveries++
	if e := &l.entries[number]; !e.handled {
		e.handled = true
		l.count(e.publisher, func(t *tally) { t.handled, t.newest = t.handled+1, max(t.newest, number) })
	}
}

func (l *ledger) count(publisher string, change func(*tally)) {
	if l.tallies == nil {
		l.tallies = map[string]tally{}
	}
	for _, name := range []string{publisher, everyone} {
		t := l.tallies[name]
		change(&t)
		l.tallies[name] = t
	}
}

// everyone stands for all publishers together.
const everyone = ""

func (l *ledger) tally(publisher string) tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tallies[publisher]
}

// next returns the number that the next event will get.
func (l *ledger) next() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries)
}

func (l *ledger) allHandled(b batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(l.entries[b.First:][:len(b.Keys)], func(e entry) bool { return !e.handled })
}

// anyHandled reports whether an event has been handled whose number is at least from and whose key matches.
func (l *ledger) anyHandled(from int, matches func(key string) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.entries[from:], func(e entry) bool { return e.handled && matches(e.key) })
}

// verdict lists what broke each promise: events by number, and fenced writes by token.
type verdict struct {
	lost, outOfOrder, repeated, unwanted, stale []int

	fates               [3]int
	effects, duplicates int
	fencedWrites        int
}

// judge compares the ledger with the effects and the fenced writes' tokens, each in the order in which
// the database took them.
func (l *ledger) judge(effects, tokens []int) verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	v := verdict{effects: len(effects), duplicates: l.deliveries - l.tallies[everyone].handled, fencedWrites: len(tokens)}
	applied, newest := map[int]bool{}, map[string]int{}
	for _, n := range effects {
		switch {
		case n >= len(l.entries) || l.entries[n].fate == rolledBack:
			v.unwanted = append(v.unwanted, n)
		case applied[n]:
			v.repeated = append(v.repeated, n)
		case n < newest[l.entries[n].key]:
			v.outOfOrder = append(v.outOfOrder, n)
		default:
			newest[l.entries[n].key] = n
		}
		applied[n] = true
	}
	for n, e := range l.entries {
		if v.fates[e.fate]++; e.fate == accepted && !applied[n] {
			v.lost = append(v.lost, n)
		}
	}
	highest := 0
	for _, token := range tokens {
		if highest = max(highest, token); token < highest {
			v.stale = append(v.stale, token)
		}
	}
	return v
}

func (v verdict) problems() (problems []string) {
	note := func(what string, which []int) {
		if len(which) > 0 {
			problems = append(problems, fmt.Sprintf("%d %s, starting with %v", len(which), what, which[:min(len(which), 10)]))
		}
	}
	note("lost", v.lost)
	note("out of order", v.outOfOrder)
	note("applied twice", v.repeated)
	note("applied though never committed", v.unwanted)
	note("fenced writes from a stale leader", v.stale)
	return problems
}

func TestTheLedgerNamesEachBrokenPromise(t *testing.T) {
	var l ledger
	for _, part := range []struct {
		fate fate
		keys []string
	}{{accepted, []string{"a", "a", "b"}}, {inDoubt, []string{"a"}}, {rolledBack, []string{"a"}}} {
		l.settle(batch{First: l.offer("p", part.keys), Keys: part.keys}, part.fate)
	}
	for _, c := range []struct {
		effects, tokens []int
		want            []string
	}{
		{effects: []int{2, 0, 1}, tokens: []int{1, 1, 3}},
		{effects: []int{0, 1, 2, 3}},
		{effects: []int{0, 2}, want: []string{"1 lost, starting with [1]"}},
		{effects: []int{1, 0, 2}, want: []string{"1 out of order, starting with [0]"}},
		{effects: []int{0, 1, 2, 3, 3}, want: []string{"1 applied twice, starting with [3]"}},
		{effects: []int{0, 1, 2, 4}, want: []string{"1 applied though never committed, starting with [4]"}},
		{effects: []int{0, 1, 2}, tokens: []int{1, 2, 1}, want: []string{"1 fenced writes from a stale leader, starting with [1]"}},
	} {
		check.List(t, fmt.Sprint(c.effects, c.tokens), l.judge(c.effects, c.tokens).problems(), c.want...)
	}
}
