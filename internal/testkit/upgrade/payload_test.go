package upgrade

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
	"github.com/holdfast/holdfast/middleware/payload"
)

// letter is an event that the release cannot read. Its schema version is among what its encryption vouches for.
type letter struct{ Text string }

func letters(g replica.Group) eventbus.Topic[letter] {
	return eventbus.NewTopic[letter](g.Topic).WithSchemaVersion(2).RequireEncryption()
}

// texts has a letter's text for each way that it can be packed.
var texts = map[string]string{
	"aes-256-gcm=2027":             "short",
	"zstd,aes-256-gcm=2027":        strings.Repeat("long ", 1000),
	"zstd,aes-256-gcm=2027,stored": strings.Repeat(noise(200), 2),
}

func noise(words int) (text string) {
	for range words {
		text += rand.Text()
	}
	return text
}

func newPacker(t *testing.T) *payload.Packer {
	t.Helper()
	keys, err := payload.ParseKeys("2027:MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=")
	check.OK(t, err)
	store, err := payload.OpenDir(t.TempDir())
	check.OK(t, err)
	p, err := payload.New(payload.Config{Compression: payload.Zstd, Keys: keys, Store: store, StoreAbove: 1000})
	check.OK(t, err)
	return p
}

func TestTheReleaseKeepsAPackedEventWholeForTheCurrentCode(t *testing.T) {
	// The release's JSON codec refuses the body at once. A codec of the user's own gets it, and fails it twice.
	typed := replica.Group{Name: "typed", Topic: "letter.typed", JSON: true}
	retrying := replica.Group{Name: "retrying", Topic: "letter.retried", Codec: true}
	t.Parallel()
	for _, b := range brokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			d, packer := deploy(t, b), newPacker(t)
			bus, older := d.currentBus(packer), d.start(released)
			older.join(typed, retrying)
			refused, retried := d.packedRound(typed, packer), d.packedRound(retrying, packer)
			check.OK(t, bus.Publish(eventbus.Confirmed(t.Context()), messages(slices.Concat(refused, retried))...))

			d.awaitAction(replica.Reject, retried)
			d.checkDead(older, retrying, retried)
			var dead []eventbus.Dead
			check.Eventually(t, "the JSON codec to refuse each event", func() bool {
				check.Equal(t, "the packed events that a JSON handler got", len(d.having(refused, tried)), 0)
				dead = ask[[]eventbus.Dead](older, "Dead", typed.Name)
				return len(dead) == len(refused)
			})
			for _, l := range dead {
				check.OK(t, whole(l.Message, d.find(l.Message).Message))
				check.Contains(t, l.Cause, "decode "+typed.Topic)
			}
			older.stop()

			for _, g := range []replica.Group{typed, retrying} {
				awaitLetters := readLetters(t, bus, g)
				_, err := bus.Group(g.Name).Replay(t.Context(), eventbus.DeadFilter{All: true})
				check.OK(t, err)
				awaitLetters()
			}
		})
	}
}

func TestAReleasedRelaySendsAPackedRowIntact(t *testing.T) {
	g := replica.Group{Name: "post", Topic: "letter.written"}
	eachReleasedDatabase(t, func(t *testing.T, db sqltest.DB) {
		d, packer := deploy(t, nats), newPacker(t)
		relay := d.start(released, withTables(db, true))
		awaitLetters := readLetters(t, d.currentBus(packer), g)
		box, err := outbox.New(db.DB, outbox.Config{Dialect: db.Dialect, Payload: packer})
		check.OK(t, err)
		tx := db.Tx(t)
		for _, text := range texts {
			check.OK(t, letters(g).Publish(t.Context(), box.In(tx), letter{text}))
		}
		check.OK(t, tx.Commit())
		relay.do("Compete", none)
		awaitLetters()
	})
}

// currentBus returns a bus in the test's own process, since a replica has only the released API.
func (d *deployment) currentBus(p eventbus.Packer) *eventbus.Bus {
	d.t.Helper()
	tr, err := d.config.Broker.Open()
	check.OK(d.t, err)
	bus, err := eventbus.New(tr, eventbus.Config{Service: replica.Service, Payload: p, Logger: new(check.Log).Logger()})
	check.OK(d.t, err)
	d.t.Cleanup(func() { check.OK(d.t, bus.Close(context.Background())) })
	return bus
}

// packedRound enters each of the texts in the ledger as it travels, which is how the release must keep it.
func (d *deployment) packedRound(g replica.Group, p eventbus.Packer) (events []*event) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	for steps, text := range texts {
		m, err := letters(g).Message(letter{text})
		check.OK(d.t, err)
		m.Headers[indexHeader] = strconv.Itoa(len(d.events))
		packed, err := p.Pack(d.t.Context(), m)
		check.OK(d.t, err)
		check.Equal(d.t, "the steps", packed.Headers[packing.StepsHeader], steps)
		e := &event{Message: packed, group: g, rule: dieOnce}
		d.events, events = append(d.events, e), append(events, e)
	}
	return events
}

// readLetters joins a group. The function waits until the member has read each of the texts.
func readLetters(t *testing.T, bus *eventbus.Bus, g replica.Group) (await func()) {
	t.Helper()
	var read check.Record[string]
	_, err := bus.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: g.Name}, letters(g).Route(func(_ context.Context, l letter) error {
		read.Add(l.Text)
		return nil
	}))
	check.OK(t, err)
	return func() {
		t.Helper()
		for steps, text := range texts {
			check.Eventually(t, fmt.Sprintf("group %s to read the letter that is packed as %s", g.Name, steps), func() bool {
				check.Equal(t, "the letters that the current code refused", bus.Stats().DeadLettered, 0)
				return slices.Contains(read.All(), text)
			})
		}
	}
}
