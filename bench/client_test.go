package bench

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	topic    = "order.placed"
	service  = "bench"
	batch    = 500
	window   = 1000 // unconfirmed events of an async publisher, which is the default buffer's size
	prefetch = 1024
	standard = 256 // Holdfast's default prefetch
	patience = 2 * time.Minute
)

// load describes the events of a row.
type load struct {
	size  int
	keys  int  // 0 is events with no key
	async bool // send may return before the confirms
	far   bool // the broker is behind a delay
}

// prefetch is Holdfast's default over a network.
func (l load) prefetch() int {
	if l.far {
		return standard
	}
	return prefetch
}

// near is for filling and checking a group, which is not timed.
func (l load) near() load {
	l.far, l.async = false, false
	return l
}

var usual = load{size: 256, keys: 1000}

// body begins with the event's number.
func (l load) body(n int) []byte {
	body := make([]byte, l.size)
	binary.BigEndian.PutUint64(body, uint64(n))
	return body
}

func (l load) key(n int) string {
	if l.keys == 0 {
		return ""
	}
	return strconv.Itoa(n % l.keys)
}

func number(body []byte) int { return int(binary.BigEndian.Uint64(body)) }

// client is one contender, with an empty group of its own in the broker.
type client interface {
	// send publishes n events, numbered from first, and waits for their confirms unless the load is async.
	send(ctx context.Context, first, n int) error

	// flush waits for the confirms that send did not.
	flush(ctx context.Context) error

	// consume starts to handle and acknowledge events, one at a time, until the trial ends.
	consume(handle func(body []byte))
}

// beyondWindow splits an async caller's unconfirmed events into those that it must wait for now, and the rest.
func beyondWindow[T any](pending []T) (due, rest []T) {
	excess := max(len(pending)-window, 0)
	return pending[:excess], pending[excess:]
}

// contender makes a client.
type contender struct {
	name string
	open func(*trial, load) client
}

// trial is one contender's turn in one round.
type trial struct {
	*testing.B
	ctx  context.Context
	name string // for its objects in the broker
	url  string // of the broker; empty for the shared RabbitMQ node
	ends *[]func()
}

func runTrial[T any](b *testing.B, f func(*trial) T) T {
	ctx, cancel := context.WithTimeout(b.Context(), patience+*soak)
	defer cancel()
	t := &trial{B: b, ctx: ctx, name: "b" + strings.ToLower(rand.Text()[:12]), ends: new([]func())}
	defer func() {
		for _, end := range slices.Backward(*t.ends) {
			end()
		}
	}()
	return f(t)
}

func (t *trial) atEnd(f func()) { *t.ends = append(*t.ends, f) }

func (t *trial) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tally checks that the events numbered below a total all arrive.
type tally struct {
	seen []atomic.Bool
	left atomic.Int64
	done chan struct{}
}

func newTally(total int) *tally {
	a := &tally{seen: make([]atomic.Bool, total), done: make(chan struct{})}
	a.left.Store(int64(total))
	return a
}

func (a *tally) note(body []byte) {
	if !a.seen[number(body)].Swap(true) && a.left.Add(-1) == 0 {
		close(a.done)
	}
}

func (a *tally) await(t *trial) {
	t.Helper()
	select {
	case <-a.done:
	case <-t.ctx.Done():
		t.Fatalf("%d of %d events never arrived", a.left.Load(), len(a.seen))
	}
}

// wantAll consumes c's group, which must have the given number of events.
func (t *trial) wantAll(c client, total int) {
	t.Helper()
	arrived := newTally(total)
	c.consume(arrived.note)
	arrived.await(t)
}
