package disk_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var farAhead = time.Date(2999, 1, 1, 0, 0, 0, 1, time.UTC)

func numbered(from, to, size int) (msgs []*transport.Message) {
	for n := from; n < to; n++ {
		msgs = append(msgs, &transport.Message{ID: strconv.Itoa(n), Topic: "t", Body: bytes.Repeat([]byte{byte(n)}, size), ExpiresAt: farAhead})
	}
	return msgs
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "spool") }

func newBroker(t *testing.T, down bool) *memory.Transport {
	broker, err := memory.New(memory.Config{})
	check.OK(t, err)
	broker.SetDown(down)
	return broker
}

func newBus(t *testing.T, path string, broker *memory.Transport) *eventbus.Bus {
	t.Helper()
	store, closeStore, err := disk.Provide(disk.Path(path))
	check.OK(t, err)
	t.Cleanup(closeStore)
	bus, closeBus, err := eventbus.Provide(broker.Peer(), eventbus.Config{Buffer: buffer.Config{Store: store}, Logger: slog.New(slog.DiscardHandler)})
	check.OK(t, err)
	t.Cleanup(closeBus)
	return bus
}

// filled returns a closed spool of n events.
func filled(t *testing.T, n int) string {
	path := newPath(t)
	bus := newBus(t, path, newBroker(t, true))
	check.OK(t, bus.Publish(t.Context(), numbered(0, n, 100)...))
	check.OK(t, bus.Close(t.Context()))
	return path
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	check.OK(t, err)
	return data
}

func TestEventsOutliveTheBusAndGoFirst(t *testing.T) {
	const stored = 10_000
	broker := newBroker(t, false)
	c, err := broker.Subscribe(t.Context(), transport.Subscription{Group: "g", Topics: []string{"t"}, Prefetch: stored + 1})
	check.OK(t, err)
	path := filled(t, stored)
	bus := newBus(t, path, broker)
	check.OK(t, bus.Publish(t.Context(), numbered(stored, stored+1, 100)...))
	for _, want := range numbered(0, stored+1, 100) {
		d, err := c.Receive(t.Context())
		check.OK(t, err)
		if m := d.Message; m.ID != want.ID || !bytes.Equal(m.Body, want.Body) || !m.ExpiresAt.Equal(farAhead) {
			t.Fatalf("got %+v in place %s", m, want.ID)
		}
	}
	check.OK(t, bus.Close(t.Context()))
	check.Equal(t, "held after draining", newBus(t, path, newBroker(t, true)).Stats().Held, 0)
}

func TestMemoryStaysFlatAndSpaceIsReused(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools take two
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	path, broker := newPath(t), newBroker(t, true)
	bus := newBus(t, path, broker)
	publish := func(thousands int) {
		for range thousands {
			check.OK(t, bus.Publish(t.Context(), numbered(0, 1000, 1000)...))
		}
	}
	publish(5)
	few := heap()
	publish(35)
	if grown := heap() - few; grown > 4<<20 {
		t.Errorf("35 MB more of events took %d bytes of memory", grown)
	}

	size := len(read(t, path))
	for range 2 {
		broker.SetDown(false)
		check.OK(t, bus.Flush(t.Context()))
		broker.SetDown(true)
		publish(30)
	}
	check.Equal(t, "the file's size after 60 MB more went through", len(read(t, path)), size)
}

func editBolt(t *testing.T, path string, edit func(*bbolt.Tx) error) string {
	db, err := bbolt.Open(path, 0o600, nil)
	check.OK(t, err)
	check.OK(t, errors.Join(db.Update(edit), db.Close()))
	return path
}

func write(t *testing.T, data []byte) string {
	path := newPath(t)
	check.OK(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestAFileThatCannotBeUsedIsNamedAndLeftAlone(t *testing.T) {
	good := read(t, filled(t, 300))
	inUse := filled(t, 1)
	newBus(t, inUse, newBroker(t, true))
	for path, want := range map[string]error{
		inUse:                                    disk.ErrInUse,
		write(t, []byte("notes\n")):              disk.ErrForeign,
		write(t, bytes.Repeat([]byte("x"), 1e5)): disk.ErrForeign,
		write(t, good[:5*os.Getpagesize()]):      disk.ErrDamaged,
		write(t, bytes.ReplaceAll(good, []byte("\x07\x07\x07"), []byte("\x07\x06\x07"))): disk.ErrDamaged,

		editBolt(t, newPath(t), func(tx *bbolt.Tx) error { _, err := tx.CreateBucket([]byte("users")); return err }): disk.ErrForeign,
		editBolt(t, write(t, good), func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("holdfast")).Put([]byte("version"), []byte("2"))
		}): disk.ErrNewer,
		editBolt(t, write(t, good), func(tx *bbolt.Tx) error {
			first, _ := tx.Bucket([]byte("events")).Cursor().First()
			return tx.Bucket([]byte("events")).Delete(first)
		}): disk.ErrDamaged,
	} {
		before := read(t, path)
		_, err := disk.Open(path)
		check.Is(t, err, want)
		check.Names(t, err, path)
		check.Equal(t, "whether the file is unchanged", bytes.Equal(read(t, path), before), true)
	}
	_, err := disk.Open(t.TempDir())
	check.Names(t, err, "not a regular file")
	_, err = disk.Open(filepath.Join(t.TempDir(), "absent", "spool"))
	check.Is(t, err, os.ErrNotExist)
}

func TestAnEmptyFileBecomesASpool(t *testing.T) {
	check.OK(t, newBus(t, write(t, nil), newBroker(t, true)).Publish(t.Context(), numbered(0, 1, 1)...))
}

func TestALinkToAnEmptyFilePutsTheSpoolAtItsTarget(t *testing.T) {
	link, target := newPath(t), write(t, nil)
	check.OK(t, os.Symlink(target, link))
	bus := newBus(t, link, newBroker(t, true))
	check.OK(t, bus.Publish(t.Context(), numbered(0, 1, 1)...))
	check.OK(t, bus.Close(t.Context()))
	check.Equal(t, "held at the target", newBus(t, target, newBroker(t, true)).Stats().Held, 1)
}

func TestNoDamageToAPagePanicsOrLosesEventsQuietly(t *testing.T) {
	good, luck, page := read(t, filled(t, 200)), rand.New(rand.NewPCG(1, 2)), os.Getpagesize()
	path := newPath(t)
	for range 400 {
		// Past the two meta pages: bbolt takes damage to the newer one for a commit that never finished.
		bad, at := bytes.Clone(good), (2+luck.IntN(min(len(good)/page, 20)-2))*page+luck.IntN(64)
		for i := range 1 + luck.IntN(4) {
			bad[at+i] = byte(luck.Uint32())
		}
		check.OK(t, os.WriteFile(path, bad, 0o600))
		store, err := disk.Open(path)
		if err != nil {
			if !errors.Is(err, disk.ErrDamaged) && !errors.Is(err, disk.ErrForeign) {
				t.Fatalf("damage at %d: %v", at, err)
			}
			continue
		}
		check.Equal(t, "events after damage at "+strconv.Itoa(at), store.Contents().Events, 200)
		check.OK(t, store.Commit([]buffer.Record{{Seq: 201, Message: numbered(0, 1, 9000)[0]}}, []uint64{1}))
		records, err := store.Read(0, 1000, 1<<20)
		check.OK(t, errors.Join(err, store.Close()))
		check.Equal(t, "events after writing to it", len(records), 200)
	}
}

func TestAFileOpensWholeAfterAnyRunOfCommits(t *testing.T) {
	path, luck := newPath(t), rand.New(rand.NewPCG(3, 4))
	var held []uint64
	last := uint64(0)
	for range 60 {
		store, err := disk.Open(path)
		check.OK(t, err)
		check.Equal(t, "events", store.Contents().Events, len(held))
		var add []buffer.Record
		var remove []uint64
		share := luck.IntN(4)
		held = slices.DeleteFunc(held, func(seq uint64) bool {
			gone := luck.IntN(3) < share
			if gone {
				remove = append(remove, seq)
			}
			return gone
		})
		for range luck.IntN(600) {
			last++
			add, held = append(add, buffer.Record{Seq: last, Message: numbered(0, 1, 1<<luck.IntN(14))[0]}), append(held, last)
		}
		check.OK(t, errors.Join(store.Commit(add[len(add)/2:], remove), store.Commit(add[:len(add)/2], nil), store.Close()))
	}
}
