package payload

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"
)

// Store keeps large bodies. [Dir] is one, and package s3 has another. Every publisher and reader of a topic
// must reach the same one.
//
// The methods are called concurrently, and must return when ctx ends. A name has at most 64 ASCII letters,
// digits and dashes. An error counts as an outage, which does not use an attempt, unless it wraps
// [ErrMissing] or transport.ErrPermanent.
type Store interface {
	// Put returns once body would outlive a crash. It must not keep or change body. A name is never used twice.
	Put(ctx context.Context, name string, body []byte) error

	// Get opens a body. It fails with [ErrMissing] only if it has reached the store, and the body is not there.
	Get(ctx context.Context, name string) (io.ReadCloser, error)
}

// A body's name is a stored format: the time from which its event can be handled, a dash, and 130 random bits.
const (
	nameTime  = "20060102T150405Z"
	nameBytes = len(nameTime) + 1 + 26
)

var validName = regexp.MustCompile(`^[0-9]{8}T[0-9]{6}Z-[A-Z2-7]{26}$`)

// reference is what an event carries in place of a stored body. It is a stored format: the SHA-256 of what was stored,
// and then its name.
type reference struct {
	sum  [sha256.Size]byte
	name string
}

func (r reference) append(to []byte) []byte { return append(append(to, r.sum[:]...), r.name...) }

// parseReference takes only a name that put could have made, so that no event can point a store anywhere else.
func parseReference(data []byte) (r reference, err error) {
	if len(data) < sha256.Size || !validName.Match(data[sha256.Size:]) {
		return r, fmt.Errorf("%w: it is marked as stored, but holds no valid reference", ErrTampered)
	}
	return reference{[sha256.Size]byte(data), string(data[sha256.Size:])}, nil
}

// put stores the data of an event that is not delivered before due, which may be zero.
func (p *Packer) put(ctx context.Context, data []byte, due time.Time) (reference, error) {
	if now := time.Now(); due.Before(now) {
		due = now
	}
	r := reference{sha256.Sum256(data), due.UTC().Format(nameTime) + "-" + rand.Text()[:26]}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	if err := p.cfg.Store.Put(ctx, r.name, data); err != nil {
		return r, failure("store the body", err)
	}
	return r, nil
}

// get returns the data that ref stands for, which has at most limit bytes.
func (p *Packer) get(ctx context.Context, ref []byte, limit int) ([]byte, error) {
	r, err := parseReference(ref)
	if err != nil {
		return nil, err
	}
	if p.cfg.Store == nil {
		return nil, fmt.Errorf("the body is in a store as %s, and Config.Store is unset; set it to the publisher's store", r.name)
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	var data []byte
	stored, err := p.cfg.Store.Get(ctx, r.name)
	if err == nil {
		defer stored.Close()
		data, err = readAtMost(stored, limit)
	}
	switch {
	case errors.Is(err, errGrows), err == nil && sha256.Sum256(data) != r.sum:
		return nil, fmt.Errorf("%w: %s in the store is not what was stored", ErrTampered, r.name)
	case err != nil:
		return nil, failure("read "+r.name+" from the store", err)
	}
	return data, nil
}
