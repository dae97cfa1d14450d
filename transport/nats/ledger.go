package nats

import (
	"maps"
	"slices"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
)

// maxListed bounds a checkpoint. One that would list more ends sooner, and says nothing of the rest.
const maxListed = 1024

// checkpoint says that a partition's events up to Through are finished, except for Open. It is a stored
// format.
type checkpoint struct {
	Through uint64    `json:"through"`
	Time    time.Time `json:"time,omitzero"` // no event up to Through was stored later
	Open    []uint64  `json:"open,omitempty"`
}

// ledger is a partition's running checkpoint. A rewound consumer forgets the acknowledgements above its
// oldest open event, and sends those events again if the stream still holds them for another group.
type ledger struct {
	mu      sync.Mutex
	through uint64
	time    time.Time
	open    map[uint64]struct{} // those that are held or postponed, or were when the partition moved
}

func (p *ledger) load(c checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.through, p.time, p.open = c.Through, c.Time, make(map[uint64]struct{}, len(c.Open))
	for _, sequence := range c.Open {
		p.open[sequence] = struct{}{}
	}
}

func (p *ledger) save() checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := checkpoint{Through: p.through, Time: p.time, Open: slices.Sorted(maps.Keys(p.open))}
	if len(c.Open) > maxListed {
		c.Through, c.Open = min(c.Through, c.Open[maxListed]-1), c.Open[:maxListed]
	}
	return c
}

// begin notes a delivery, and reports whether its event is still to be handled. None may be left out.
func (p *ledger) begin(meta *natsgo.MsgMetadata) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	sequence := meta.Sequence.Stream
	_, open := p.open[sequence]
	switch {
	case sequence > p.through:
	case open && (meta.NumDelivered > 1 || !meta.Timestamp.After(p.time)):
		return true
	case !meta.Timestamp.After(p.time):
		return false
	}
	// A late time on an old sequence means that the server lost events, and uses their numbers again.
	p.through, p.time, p.open[sequence] = sequence, meta.Timestamp, struct{}{}
	return true
}

func (p *ledger) finish(sequence uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, sequence)
}

// finishBelow forgets what an earlier holder acknowledged after its last checkpoint.
func (p *ledger) finishBelow(floor uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.open, func(sequence uint64, _ struct{}) bool { return sequence < floor })
}
