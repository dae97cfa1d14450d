// Package disk keeps buffered events in one file, so that they survive a restart. Call [Open], and give the
// store to the bus. [List] reads a file that is not in use.
//
//	store, err := disk.Open("/var/lib/shop/events.spool")
//	bus, err := eventbus.New(t, eventbus.Config{Buffer: buffer.Config{Store: store}}) // owns store
package disk

import (
	"errors"
	"fmt"
	"runtime/debug"

	"go.etcd.io/bbolt"

	"github.com/holdfast/holdfast/buffer"
)

// The reasons, besides the operating system's, why a file does not open. It is left as it is.
var (
	ErrInUse   = errors.New("the file is in use")
	ErrForeign = errors.New("the file is not a Holdfast spool, or its first pages are destroyed")
	ErrDamaged = errors.New("the file is damaged")
	ErrNewer   = errors.New("the file is from a newer version of Holdfast")
)

// Store is a [buffer.Store] in a bbolt file. It serves one buffer.
type Store struct {
	path     string
	db       *bbolt.DB
	contents buffer.Contents
	touched  int // bytes since the mapping was last let go of
}

var _ buffer.Store = (*Store)(nil)

// Contents implements [buffer.Store].
func (s *Store) Contents() buffer.Contents { return s.contents }

// Commit implements [buffer.Store].
func (s *Store) Commit(add []buffer.Record, remove []uint64) error {
	return s.guard(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			events := tx.Bucket(eventsBucket)
			events.FillPercent = 1 // records are appended, so pages need no room for insertions
			count := events.Sequence()
			for _, seq := range remove {
				k := key(seq)
				if events.Get(k) != nil {
					count--
				}
				if err := events.Delete(k); err != nil {
					return err
				}
			}
			for _, r := range add {
				k, value := key(r.Seq), encode(r)
				if events.Get(k) != nil {
					return fmt.Errorf("event %d is stored already; a store serves one buffer", r.Seq)
				}
				if err := events.Put(k, value); err != nil {
					return err
				}
				count++
				s.touch(tx, len(value))
			}
			return events.SetSequence(count)
		})
	})
}

// Read implements [buffer.Store].
func (s *Store) Read(after uint64, maxEvents, maxBytes int) (records []buffer.Record, err error) {
	err = s.guard(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			return s.scan(tx, after, func(r buffer.Record) bool {
				records = append(records, r)
				maxBytes -= r.Message.Size()
				return len(records) < maxEvents && maxBytes > 0
			})
		})
	})
	return records, err
}

// Close implements [buffer.Store].
func (s *Store) Close() error { return s.guard(s.db.Close) }

// scan checks and yields the records after a seq, until yield returns false.
func (s *Store) scan(tx *bbolt.Tx, after uint64, yield func(buffer.Record) bool) error {
	cursor := tx.Bucket(eventsBucket).Cursor()
	for k, value := cursor.Seek(key(after + 1)); k != nil; k, value = cursor.Next() {
		r, err := decode(k, value)
		if err == nil && r.Seq <= after {
			err = errors.New("it is out of order")
		}
		if err != nil {
			return fmt.Errorf("%w: the record after number %d: %w", ErrDamaged, after, err)
		}
		s.touch(tx, len(value))
		if after = r.Seq; !yield(r) {
			break
		}
	}
	return nil
}

// Pages that have been read count as the process's memory until it lets go of them.
const maxTouched = 8 << 20

func (s *Store) touch(tx *bbolt.Tx, bytes int) {
	if s.touched += bytes; s.touched >= maxTouched {
		s.touched = 0
		letGo(tx)
	}
}

// guard names the file in errors. bbolt panics or faults on a page that goes bad while it is open.
func (s *Store) guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %.200s", ErrDamaged, fmt.Sprint(p))
		}
		if err != nil {
			err = fmt.Errorf("spool %q: %w", s.path, err)
		}
	}()
	return use()
}
