package interop

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
)

// verdict is what a member's handler does with an event.
type verdict string

const (
	accept   verdict = "accept"
	retry    verdict = "retry"
	postpone verdict = "postpone"
	reject   verdict = "reject"
)

// attempt is one call of a member's handler.
type attempt struct {
	event               int
	member, topic, key  string
	number              int
	postponed, replayed bool
	verdict             verdict
}

// rule decides an event's attempts.
type rule func(attempt) verdict

// event is a published one. Its body is its index in the ledger.
type event struct {
	key  string
	rule rule
}

// ledger decides and records each attempt while its handler waits, so it has the true order of both
// members' attempts.
type ledger struct {
	mu       sync.Mutex
	events   []event
	attempts []attempt
}

func (l *ledger) add(e event) (index int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
	return len(l.events) - 1
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a := attempt{
		member: r.FormValue("member"), topic: r.FormValue("topic"), key: r.FormValue("key"),
		postponed: r.FormValue("postponed") == "true", replayed: r.FormValue("replayed") == "true",
	}
	a.number, _ = strconv.Atoi(r.FormValue("attempt"))
	index, err := strconv.Atoi(r.FormValue("body"))
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.event, a.verdict = -1, accept; err == nil && index < len(l.events) {
		a.event = index
		a.verdict = l.events[index].rule(a)
	}
	l.attempts = append(l.attempts, a)
	_, _ = io.WriteString(w, string(a.verdict))
}

// of returns an event's attempts so far.
func (l *ledger) of(event int) []attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.attempts), func(a attempt) bool { return a.event != event })
}

// all reports whether each of the events has an attempt that matches.
func (l *ledger) all(events []int, match func(attempt) bool) bool {
	return !slices.ContainsFunc(events, func(e int) bool { return !slices.ContainsFunc(l.of(e), match) })
}

// audit returns the first attempt that breaks a promise. Members leave cleanly, so whoever takes over from
// their commits repeats nothing that they accepted.
func (l *ledger) audit(ordered bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := map[string][]int{} // each key's events that are yet to be accepted
	for i, e := range l.events {
		waiting[e.key] = append(waiting[e.key], i)
	}
	for _, a := range l.attempts {
		place := slices.Index(waiting[a.key], a.event)
		switch {
		case a.event < 0 || a.key != l.events[a.event].key || a.topic != topic:
			return fmt.Errorf("no such event was published: %+v", a)
		case place < 0:
			return fmt.Errorf("an event came again after it was accepted: %+v", a)
		case ordered && place > 0:
			return fmt.Errorf("an event passed event %d of its key: %+v", waiting[a.key][0], a)
		case a.verdict == accept:
			waiting[a.key] = slices.Delete(waiting[a.key], place, place+1)
		}
	}
	for key, events := range waiting {
		if len(events) > 0 {
			return fmt.Errorf("the events %v of the key %q were never accepted", events, key)
		}
	}
	return nil
}
