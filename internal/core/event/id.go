package event

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

// NewID returns a UUIDv7.
func NewID() string { return idAt(time.Now()) }

// idAt returns a UUIDv7 that holds t to the nanosecond, so that a transport need not send the time twice. This
// is a stored format: the 20 bits after the version, skipping the variant, are the nanoseconds within the
// millisecond. The other 54 are random.
func idAt(t time.Time) string {
	var id uuid.UUID
	nanos := uint64(t.Nanosecond() % 1e6)
	binary.BigEndian.PutUint64(id[:8], uint64(t.UnixMilli())<<16|7<<12|nanos>>8)
	binary.BigEndian.PutUint64(id[8:], 2<<62|nanos&0xff<<54|rand.Uint64()>>10)
	return id.String()
}

// TimeInID returns the time in a UUIDv7, or the zero time. In another program's, only the milliseconds mean anything.
func TimeInID(text string) time.Time {
	if len(text) != 36 || text[14] != '7' {
		return time.Time{}
	}
	id, err := uuid.Parse(text)
	if err != nil {
		return time.Time{}
	}
	high, low := binary.BigEndian.Uint64(id[:8]), binary.BigEndian.Uint64(id[8:])
	nanos := (high&0xfff<<8 | low>>54&0xff) % 1e6
	return time.UnixMilli(int64(high >> 16)).Add(time.Duration(nanos)).UTC()
}
