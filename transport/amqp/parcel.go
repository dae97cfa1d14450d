package amqp

import (
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/spill"
)

// A body this small takes about as much memory as the rest of its delivery, and is not worth a write.
const minSpilled = 1 << 10

// parcel is a message from the broker, whose body may be in a temporary file.
type parcel struct {
	raw     amqp091.Delivery
	size    int
	spilled *spill.Item // the body, or nil if raw has it
}

func newParcel(raw amqp091.Delivery) parcel {
	return parcel{raw: raw, size: len(raw.Body) + encodedSize(raw.Headers)}
}

// spill moves the body out of memory, and keeps its link from outrunning the disk. After an error it is still there.
func (p *parcel) spill(from *link, to *spill.Store) (err error) {
	if len(p.raw.Body) < minSpilled {
		return nil
	}
	from.frames.bodies.brake.RLock()
	defer from.frames.bodies.brake.RUnlock()
	if p.spilled, err = to.Put(p.raw.Body); err != nil {
		return fmt.Errorf("a temporary file cannot be written; set TMPDIR to a directory with room: %w", err)
	}
	p.raw.Body = nil
	return nil
}

// load brings the body back.
func (p *parcel) load() (err error) {
	if p.spilled == nil {
		return nil
	}
	p.raw.Body, err = p.spilled.Take()
	if p.spilled = nil; err != nil {
		return event.Unavailable(fmt.Errorf("read a body back from its temporary file: %w", err))
	}
	return nil
}

func (p *parcel) discard() {
	if p.spilled != nil {
		p.spilled.Discard()
		p.spilled = nil
	}
}
