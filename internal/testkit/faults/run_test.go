//go:build unix

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	keysPerPublisher = 32
	batchInterval    = 100 * time.Millisecond
	backlogSeconds   = 5 // of a publisher's events, past which it slows to a trickle
)

// settings size a run. It lasts until both the events and the faults are reached.
type settings struct {
	seed       uint64
	events     int // accepted ones
	faults     int // 0 is each kind once
	rate       int // events offered a second
	noConfirms bool
}

// run is a system under test: its servers, its processes and its ledger.
type run struct {
	settings
	t      *testing.T
	random *rand.Rand // for the faults; each publisher has its own
	broker *broker
	db     *database
	ledger ledger

	spoolers, writers, relays, consumers []*member

	extras int // consumers that have joined for a while

	fenced atomic.Int64 // writes that were refused for their token
}

func (r *run) publishers() []*member { return slices.Concat(r.spoolers, r.writers) }

func (r *run) members() []*member { return slices.Concat(r.publishers(), r.relays, r.consumers) }

// play runs the system through faults of the given kinds, and returns the ledger's verdict.
func play(t *testing.T, db *database, b *broker, kinds []fault, s settings) verdict {
	t.Helper()
	r := &run{settings: s, t: t, random: rand.New(rand.NewPCG(s.seed, 0)), broker: b, db: db}
	profile(t).Apply(b.links...)
	r.startMembers()

	began := time.Now()
	ctx, cancel := context.WithCancel(t.Context())
	var feeders sync.WaitGroup
	for i, m := range r.publishers() {
		feeders.Go(func() { r.feed(ctx, m, rand.New(rand.NewPCG(s.seed, uint64(i)+1))) })
	}
	// After a failure a feeder may be waiting for a process. It ends when that is killed.
	defer cancel()

	struck := r.strike(kinds)
	for have := 0; have < s.events; have = r.ledger.tally(everyone).accepted {
		r.await("more accepted events", func() bool { return r.ledger.tally(everyone).accepted > have })
	}
	r.awaitRecovery()
	cancel()
	feeders.Wait()
	r.drain()

	for _, b := range r.db.committedBatches() {
		r.ledger.settle(b, accepted)
	}
	v := r.ledger.judge(r.db.effects(), r.db.fencedWrites())
	r.summarize(v, struck, time.Since(began))
	return v
}

func (r *run) startMembers() {
	dir, started := r.t.TempDir(), 0
	pair := func(role string) (members []*member) {
		for _, name := range []string{role + "-0", role + "-1"} {
			// Each starts at another node, so that every node has clients.
			urls, first := r.broker.urls, started%len(r.broker.urls)
			started++
			members = append(members, newMember(r.t, spec{
				Role: role, Name: name, URLs: slices.Concat(urls[first:], urls[:first]), Namespace: r.broker.namespace,
				Database: r.db.url, Path: filepath.Join(dir, name), NoConfirms: r.noConfirms, SessionTimeout: r.broker.sessionTimeout,
			}, r.hear))
		}
		return members
	}
	r.consumers, r.spoolers, r.writers, r.relays = pair("consumer"), pair("spooler"), pair("writer"), pair("relay")
	for _, m := range r.members() {
		r.await(m.Name+" to be ready", m.ready)
	}
	// Once, before any event: RabbitMQ itself does not survive a kill just after a declaration.
	for _, n := range r.broker.cluster {
		n.SaveQueues(r.t)
	}
}

func (r *run) hear(said report) {
	switch said.What {
	case saysHandled:
		r.ledger.handle(said.N)
	case saysFenced:
		r.fenced.Add(1)
	case saysDropped:
		r.t.Errorf("event %d was dropped", said.N)
	}
}

// feed offers m batches until ctx ends.
func (r *run) feed(ctx context.Context, m *member, random *rand.Rand) {
	perSecond := r.rate / len(r.publishers())
	mean := max(1, int(time.Duration(perSecond)*batchInterval/time.Second))
	tick := time.NewTicker(batchInterval)
	defer tick.Stop()
	for ; ctx.Err() == nil; <-tick.C {
		if !m.ready() {
			continue
		}
		b := batch{RollBack: m.Role == "writer" && random.IntN(20) == 0}
		for range 1 + random.IntN(2*mean-1) {
			b.Keys = append(b.Keys, keyOf(m, random.IntN(keysPerPublisher)))
		}
		if t := r.ledger.tally(m.Name); t.accepted-t.handled > backlogSeconds*perSecond {
			b.Keys = b.Keys[:1]
		}
		r.offer(m, &b)
	}
}

func keyOf(m *member, i int) string { return fmt.Sprint(m.Name, "/", i) }

func (r *run) offer(m *member, b *batch) fate {
	b.First = r.ledger.offer(m.Name, b.Keys)
	f := m.ask(*b)
	r.ledger.settle(*b, f)
	return f
}

// drain sends a last event on every key and waits for those. Whatever has not taken effect by then is
// lost or out of order, so a loss is found with no timeout.
func (r *run) drain() {
	var last []batch
	for _, m := range r.publishers() {
		var b batch
		for i := range keysPerPublisher {
			b.Keys = append(b.Keys, keyOf(m, i))
		}
		r.await(m.Name+" to accept its last events", func() bool { return r.offer(m, &b) == accepted })
		last = append(last, b)
	}
	for _, b := range last {
		r.await("the last events to be handled", func() bool { return r.ledger.allHandled(b) })
	}
	for _, m := range r.members() {
		m.kill()
	}
}

// await ends the test if done does not become true, or if the test fails meanwhile.
func (r *run) await(what string, done func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for !done() {
		if !r.t.Failed() && pace.Sleep(ctx, 5*time.Millisecond) {
			continue
		}
		var states strings.Builder
		for _, m := range r.members() {
			fmt.Fprintf(&states, "\n%s: %v %+v", m.Name, m.state(), r.ledger.tally(m.Name))
		}
		r.t.Fatalf("seed %d: gave up waiting for %s%s", r.seed, what, &states)
	}
}

// awaitAccepted waits for each of publishers to accept more events.
func (r *run) awaitAccepted(publishers ...*member) {
	r.t.Helper()
	r.awaitMore("accepted", publishers, func(t tally) int { return t.accepted })
}

// awaitFlow waits for more events of every publisher to be handled.
func (r *run) awaitFlow() {
	r.t.Helper()
	r.awaitMore("handled", r.publishers(), func(t tally) int { return t.handled })
}

func (r *run) awaitMore(what string, publishers []*member, count func(tally) int) {
	r.t.Helper()
	before := map[*member]int{}
	for _, m := range publishers {
		before[m] = count(r.ledger.tally(m.Name))
	}
	for _, m := range publishers {
		r.await("more events of "+m.Name+" to be "+what, func() bool { return count(r.ledger.tally(m.Name)) > before[m] })
	}
}

// awaitRecovery waits until every publisher has had an event handled that is offered from now on.
func (r *run) awaitRecovery() {
	r.t.Helper()
	next := r.ledger.next()
	for _, m := range r.publishers() {
		r.await("a new event of "+m.Name+" to be handled", func() bool { return r.ledger.tally(m.Name).newest >= next })
	}
}

func (r *run) summarize(v verdict, struck map[string]int, took time.Duration) {
	var text strings.Builder
	line := func(what string, n int) { fmt.Fprintf(&text, "\n%-36s %8d", what, n) }
	line("events accepted", v.fates[accepted])
	for _, group := range [][]*member{r.spoolers, r.writers} {
		line("  by "+group[0].Role+"s", r.ledger.tally(group[0].Name).accepted+r.ledger.tally(group[1].Name).accepted)
	}
	line("events rolled back", v.fates[rolledBack])
	line("events in doubt", v.fates[inDoubt])
	line("effects", v.effects)
	line("duplicates that the inbox stopped", v.duplicates)
	line("fenced writes accepted", v.fencedWrites)
	line("fenced writes refused", int(r.fenced.Load()))
	line("faults", struck[everyone])
	for _, kind := range slices.Concat(commonFaults, rabbitFaults, kafkaFaults) {
		if n := struck[kind.name]; n > 0 {
			line("  "+kind.name, n)
		}
	}
	line("lost", len(v.lost))
	line("out of order", len(v.outOfOrder))
	line("applied twice", len(v.repeated))
	line("applied though never committed", len(v.unwanted))
	line("accepted from a stale leader", len(v.stale))
	title := r.broker.name + ", " + profile(r.t).Name
	if r.noConfirms {
		title += " with confirms off, where events must be lost"
	}
	r.t.Logf("%s, seed %d, %v%s", title, r.seed, took.Round(time.Second), &text)
}
