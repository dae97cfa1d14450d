package payload_test

import (
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
)

const nameBytes = len("20270101T000000Z-") + 26

func nameOf(packed *transport.Message) string {
	return string(packed.Body[len(packed.Body)-nameBytes:])
}

func storing(t *testing.T) (p *payload.Packer, path string) {
	path = filepath.Join(t.TempDir(), "bodies")
	return packer(t, payload.Config{Store: dir(t, path), StoreAbove: 10}), path
}

func TestAStoredBodyThatIsGoneOrChangedHasItsOwnCause(t *testing.T) {
	p, path := storing(t)
	packed := pack(t, p, event(text))
	file := filepath.Join(path, nameOf(packed))
	for _, other := range []string{"", "x" + text[1:], text + text} {
		check.OK(t, os.WriteFile(file, []byte(other), 0o600))
		_, err := p.Unpack(t.Context(), packed)
		check.Is(t, err, payload.ErrTampered)
	}
	check.OK(t, os.Remove(file))
	_, err := p.Unpack(t.Context(), packed)
	check.Is(t, err, payload.ErrMissing)
	check.Names(t, err, nameOf(packed))
	check.Equal(t, "whether it is an outage", errors.Is(err, transport.ErrUnavailable), false)

	_, err = packer(t, payload.Config{}).Unpack(t.Context(), packed)
	check.Names(t, err, "Config.Store is unset")
}

func TestAVolumeThatIsNotMountedIsAnOutage(t *testing.T) {
	p, path := storing(t)
	packed := pack(t, p, event(text))
	check.OK(t, os.Rename(path, path+".away"))
	for _, mountPoint := range []bool{false, true} {
		if mountPoint {
			check.OK(t, os.Mkdir(path, 0o700))
		}
		_, err := p.Unpack(t.Context(), packed)
		check.Is(t, err, transport.ErrUnavailable)
		_, err = p.Pack(t.Context(), event(text))
		check.Is(t, err, transport.ErrUnavailable)
	}
	check.OK(t, errors.Join(os.Remove(path), os.Rename(path+".away", path)))
	_, err := p.Unpack(t.Context(), packed)
	check.OK(t, err)
}

// nosy notes the names that it is asked for, and never answers.
type nosy struct{ asked []string }

func (s *nosy) Put(ctx context.Context, _ string, _ []byte) error { <-ctx.Done(); return ctx.Err() }

func (s *nosy) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	s.asked = append(s.asked, name)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAReferenceCannotLeadOutOfTheStore(t *testing.T) {
	p, path := storing(t)
	packed, store := pack(t, p, event(text)), &nosy{}
	good := nameOf(packed)
	for _, name := range []string{"", "../outside", "/outside", "../" + good, good + "/..", good + "\n", `..\outside`, ".holdfast-payloads", "s3://other/" + good} {
		m := packed.Clone()
		m.Body = append(m.Body[:len(m.Body)-nameBytes], name...)
		_, err := packer(t, payload.Config{Store: store, Timeout: time.Millisecond}).Unpack(t.Context(), m)
		check.Is(t, err, payload.ErrTampered)
	}
	check.List(t, "the names that the store was asked for", store.asked)

	outside := filepath.Join(path, "..", "outside")
	check.OK(t, errors.Join(os.Rename(filepath.Join(path, good), outside), os.Symlink(outside, filepath.Join(path, good))))
	for _, name := range []string{good, "../outside", outside} {
		_, err := dir(t, path).Get(t.Context(), name)
		check.Names(t, err, "escapes")
	}
}

func TestAStoreThatHangsIsAnOutage(t *testing.T) {
	p, _ := storing(t)
	packed := pack(t, p, event(text))
	synctest.Test(t, func(t *testing.T) {
		p := packer(t, payload.Config{Store: &nosy{}, StoreAbove: 10})
		_, err := p.Pack(t.Context(), event(text))
		check.Is(t, err, transport.ErrUnavailable)
		_, err = p.Unpack(t.Context(), packed)
		check.Is(t, err, transport.ErrUnavailable)
	})
}

func letters(err error, msgs ...*transport.Message) iter.Seq2[transport.Dead, error] {
	return func(yield func(transport.Dead, error) bool) {
		for _, m := range msgs {
			if !yield(transport.Dead{Message: m}, nil) {
				return
			}
		}
		if err != nil {
			yield(transport.Dead{}, err)
		}
	}
}

func TestPruneKeepsWhatMayStillBeNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, path := storing(t)
		delayed := event(text)
		delayed.DeliverAt = time.Now().Add(6 * 24 * time.Hour)
		old, dead, due := pack(t, p, event(text)), pack(t, p, event(text)), pack(t, p, delayed)
		dead.Headers["hf-payload"] = "later,stored"
		time.Sleep(7 * 24 * time.Hour)
		recent := pack(t, p, event(text))
		check.OK(t, os.WriteFile(filepath.Join(path, "19990101T000000Z-notes.txt"), nil, 0o600))
		before := time.Now().Add(-48 * time.Hour)

		removed, err := p.Prune(t.Context(), before, letters(nil, dead), letters(errDown))
		check.Is(t, err, errDown)
		check.Equal(t, "removed without all the dead letters", removed, 0)
		_, err = p.Prune(t.Context(), time.Now().Add(time.Hour))
		check.Names(t, err, "future")

		removed, err = p.Prune(t.Context(), before, letters(nil, event(text)), letters(nil, dead))
		check.OK(t, err)
		check.Equal(t, "removed", removed, 1)
		var left []string
		for name, err := range dir(t, path).List(t.Context()) {
			check.OK(t, err)
			left = append(left, name)
		}
		check.List(t, "left", slices.Sorted(slices.Values(left)), "19990101T000000Z-notes.txt", nameOf(dead), nameOf(due), nameOf(recent))
		_, err = p.Unpack(t.Context(), old)
		check.Is(t, err, payload.ErrMissing)
	})
}
