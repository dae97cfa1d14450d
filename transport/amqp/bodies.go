package amqp

import (
	"bufio"
	"encoding/binary"
	"sync"
)

const (
	bodyFrame  = 3
	channelAt  = 1
	bodySizeAt = frameHead + 4 // in a header frame

	largeBody = 16 << 10
)

// emptyDelivery takes the place of a large body in the client's memory. It is a basic.deliver to no consumer,
// and its header, which says that it has no body. The client drops it.
const (
	emptyDeliver  = "\x01\x00\x00\x00\x00\x00\x10" + "\x00\x3c\x00\x3c" + "\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00" + "\xce"
	emptyHeader   = "\x02\x00\x00\x00\x00\x00\x0e" + "\x00\x3c\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00" + "\xce"
	emptyDelivery = emptyDeliver + emptyHeader
)

// bodies follows the large bodies that pass to the client, which would keep too many of them in memory. It holds on to
// each channel's latest until another comes, and it reads on however many wait for their consumer.
type bodies struct {
	// Whoever is moving a body out of memory holds this for reading, and no more of a large one is read meanwhile.
	brake sync.RWMutex

	missing map[uint16]int64 // by channel, the bytes that have yet to come
	after   []byte           // what the client is to read after the present frame
}

// follow looks at the next frame, and leaves it unread.
func (b *bodies) follow(in *bufio.Reader, kind byte, channel uint16, payload int64) {
	switch missing := b.missing[channel]; {
	case kind == headerFrame && payload >= bodySizeAt+8-frameHead:
		head, err := in.Peek(bodySizeAt + 8)
		if err != nil {
			return // reading the frame will fail too
		}
		if size := int64(binary.BigEndian.Uint64(head[bodySizeAt:])); size >= largeBody {
			b.missing[channel] = size
		} else if missing > 0 {
			delete(b.missing, channel)
		}
	case kind == bodyFrame && missing > 0:
		b.brake.Lock()
		defer b.brake.Unlock()
		if b.missing[channel] = missing - payload; missing <= payload {
			delete(b.missing, channel)
			b.after = []byte(emptyDelivery)
			binary.BigEndian.PutUint16(b.after[channelAt:], channel)
			binary.BigEndian.PutUint16(b.after[len(emptyDeliver)+channelAt:], channel)
		}
	}
}

// onlyConsumes is for a new link that will publish nothing. The client then allocates each body once, at its full size.
// Otherwise it trusts the size only as far as one frame, and grows the body from there.
func (l *link) onlyConsumes() { l.conn.Config.FrameSize = maxReadFrame }
