package packing

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/holdfast/holdfast/transport"
)

// magic begins a packed body, and ends with the format's version. No JSON text and no protobuf message begins with a
// zero byte, so a reader that knows nothing of packing refuses the event.
const magic = "\x00hfpack\x01"

// Frame is the start of a packed body, and a stored format: the magic, Size and Binding as four big-endian bytes each,
// and ContentType after a byte for its length.
type Frame struct {
	// Size and ContentType are those of the body before it was packed.
	Size        int
	ContentType string

	// Binding is 0 unless the body is encrypted. It lets a publisher that has no key see that an event was renamed.
	Binding uint32
}

const fixedBytes = len(magic) + 4 + 4 + 1

// HasFrame reports whether body begins as a packed one of any version does.
func HasFrame(body []byte) bool { return bytes.HasPrefix(body, []byte(magic[:len(magic)-1])) }

// Len is how many bytes Append adds.
func (f Frame) Len() int { return fixedBytes + len(f.ContentType) }

// Append writes f, whose ContentType has at most 255 bytes.
func (f Frame) Append(to []byte) []byte {
	to = binary.BigEndian.AppendUint32(append(to, magic...), uint32(f.Size))
	to = binary.BigEndian.AppendUint32(to, f.Binding)
	return append(append(to, byte(len(f.ContentType))), f.ContentType...)
}

// ParseFrame splits a packed body. It fails for one that is cut short, or of another version.
func ParseFrame(body []byte) (f Frame, data []byte, ok bool) {
	if len(body) < fixedBytes || string(body[:len(magic)]) != magic {
		return f, nil, false
	}
	end := fixedBytes + int(body[fixedBytes-1])
	if len(body) < end {
		return f, nil, false
	}
	f.Size = int(min(binary.BigEndian.Uint32(body[len(magic):]), math.MaxInt32))
	f.Binding, f.ContentType = binary.BigEndian.Uint32(body[len(magic)+4:]), string(body[fixedBytes:end])
	return f, body[end:], true
}

// Binding is a checksum of m's topic and ID, and never 0.
func Binding(m *transport.Message) uint32 {
	return crc32.ChecksumIEEE([]byte(m.Topic+" "+m.ID)) | 1
}

// Growth is how many bytes the unpacked body of m says that it has, or 0 if m is not packed.
func Growth(m *transport.Message) int {
	f, _, _ := ParseFrame(m.Body)
	return f.Size
}
