package outbox

import (
	"context"
	"time"
)

func init() { watchEvery = 10 * time.Millisecond }

// Reader reads as a relay does, and sends nothing.
type Reader struct{ p *pump }

// NewReader returns the reader of r.
func NewReader(r *Relay) Reader { return Reader{newPump(r, nil, nil, nil)} }

// Read returns the IDs of the next batch, and the seq up to which it passed over no row. With raise it first tries to
// lift that floor, and otherwise it does not.
func (r Reader) Read(ctx context.Context, raise bool) (ids []string, floor int64, err error) {
	if r.p.floor.raiseAt = time.Now().Add(time.Hour); raise {
		r.p.floor.raiseAt, r.p.floor.horizon.noted = time.Time{}, time.Time{}
	}
	rows, _, err := r.p.read(ctx, leftOut{})
	for _, w := range rows {
		ids = append(ids, w.id)
	}
	if r.p.floor.helps() {
		floor = r.p.floor.seq
	}
	return ids, floor, err
}
