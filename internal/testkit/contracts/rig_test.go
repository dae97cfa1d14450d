package contracts

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/middleware/payload"
)

type tests struct{ *testing.M }

func (m tests) Run() int { return rabbittest.Main(kafkatest.Around(m.M)) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(tests{m}) }

const (
	// patience ends a wait that would never end. No test depends on its length.
	patience = 2 * time.Minute

	// logTail is how many bytes of the log a failed test shows.
	logTail = 6000

	group = "billing"

	// storeAbove lets a small event be a stored one.
	storeAbove = 4000

	oldKey, newKey = "2026", "2027"
)

// rig is a system of one test's own: a namespace in a broker, a store, and one log for all of its buses.
type rig struct {
	*testing.T
	site
	broker  broker
	profile field.Profile
	ctx     context.Context
	log     check.Log
	store   string // the directory
}

func newRig(t *testing.T, b broker, p field.Profile) *rig {
	t.Parallel()
	r := &rig{T: t, broker: b, profile: p, store: t.TempDir()}
	r.site = b.start(r)
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	r.ctx = ctx
	t.Cleanup(func() {
		if cancel(); t.Failed() {
			text := r.log.String()
			t.Logf("the log ends:\n%s", text[max(0, len(text)-logTail):])
		}
	})
	return r
}

// onEach runs test in parallel on each of the brokers.
func onEach(t *testing.T, p field.Profile, brokers []broker, test func(*rig)) {
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) { test(newRig(t, b, p)) })
	}
}

// onEachInTurn is onEach for a test of the 100 MB event, which has the process to itself. Under the race detector its
// copies stall every goroutine, for long enough that other tests' connections would miss their heartbeats.
func onEachInTurn(t *testing.T, brokers []broker, test func(*rig)) {
	var turn sync.Mutex
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			r := newRig(t, b, field.Chosen(t)) // the brokers boot together
			turn.Lock()
			defer turn.Unlock()
			test(r)
		})
	}
}

// link is one program's way to the broker.
type link []*faultnet.Proxy

func (r *rig) link() link {
	proxies := r.proxies()
	r.profile.Apply(proxies...)
	return proxies
}

func (l link) cut() (end func()) { return kafkatest.Links(l).Cut() }

// bus returns a bus that logs bodies, and is closed when the test ends.
func (r *rig) bus(cfg eventbus.Config) *eventbus.Bus {
	r.Helper()
	return r.busVia(r.link(), cfg)
}

func (r *rig) busVia(l link, cfg eventbus.Config) *eventbus.Bus {
	r.Helper()
	tr, err := r.open(l)
	check.OK(r, err)
	cfg.Logger, cfg.LogBodies = r.log.Logger(), true
	bus, err := eventbus.New(tr, cfg)
	check.OK(r, err)
	r.Cleanup(func() { check.OK(r, bus.Close(r.ctx)) })
	return bus
}

// packer compresses, stores, and encrypts with the first of the keys. It leaves the topics of "open.#" unencrypted.
func (r *rig) packer(keyIDs ...string) *payload.Packer {
	r.Helper()
	var lines []string
	for _, id := range keyIDs {
		lines = append(lines, id+":"+base64.StdEncoding.EncodeToString(bytes.Repeat([]byte(id), 32)[:32]))
	}
	keys, err := payload.ParseKeys(strings.Join(lines, "\n"))
	check.OK(r, err)
	store, err := payload.OpenDir(r.store)
	check.OK(r, err)
	p, err := payload.New(payload.Config{Compression: payload.Zstd, Keys: keys, Unencrypted: []string{"open.#"}, Store: store, StoreAbove: storeAbove})
	check.OK(r, err)
	return p
}

func (r *rig) subscribe(bus *eventbus.Bus, s eventbus.Subscription, routes ...eventbus.Route) {
	r.Helper()
	_, err := bus.SubscribeRoutes(r.ctx, s, routes...)
	check.OK(r, err)
}

// awaitDead waits until a group has n dead letters, and returns them.
func (r *rig) awaitDead(g eventbus.Group, n int) (letters []eventbus.Dead) {
	r.Helper()
	check.Eventually(r, fmt.Sprint(n, " dead letters"), func() bool {
		letters = r.dead(g)
		return len(letters) >= n
	})
	return letters
}

// dead lists a group's dead letters.
func (r *rig) dead(g eventbus.Group) (letters []eventbus.Dead) {
	r.Helper()
	for d, err := range g.Dead(r.ctx, eventbus.DeadFilter{}) {
		check.OK(r, err)
		letters = append(letters, d)
	}
	return letters
}
