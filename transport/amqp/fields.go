package amqp

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// The client's parser refuses more than this, though the broker does not.
const (
	maxNesting = 32
	maxFields  = 8192 // in one table or array
)

// surplusHeader holds, as an encoded table, the headers of a message that are over maxFields.
const surplusHeader = "x-surplus-headers"

// A header frame's payload has a class, a weight and the body's size, and then flags for the properties that follow.
const (
	flagsAt = frameHead + 12

	hasContentType     = 0x80
	hasContentEncoding = 0x40
	hasHeaders         = 0x20
)

// field is an encoded member of a table or an array. Its value begins with the letter of its type.
type field struct{ name, value []byte }

// readable reports whether the client can parse a header frame. It changes each integer of type L, which the
// client does not know, to l, which is the same to the broker.
func readable(frame []byte) bool {
	_, table, _ := cutHeaders(frame)
	return readableFields(table, true, 0)
}

func readableFields(fields []byte, named bool, depth int) bool {
	for n := 0; len(fields) > 0; n++ {
		f, rest, ok := cutField(fields, named)
		if !ok || n == maxFields || !readableValue(f.value, depth) {
			return false
		}
		fields = rest
	}
	return true
}

func readableValue(value []byte, depth int) bool {
	switch kind := value[0]; kind {
	case 'L':
		value[0] = 'l'
	case 'F', 'A':
		return depth < maxNesting && readableFields(value[5:], kind == 'F', depth+1)
	}
	return true
}

// mend returns a frame that is readable, and says what it changed. No byte is lost: what the client cannot parse
// becomes a byte array that holds its encoding.
func mend(frame []byte) (mended []byte, change string) {
	before, table, after := cutHeaders(frame)
	var own, others []field
	for f, rest, ok := cutField(table, true); ok; f, rest, ok = cutField(rest, true) {
		if table = rest; reserved(string(f.name)) {
			own = append(own, f)
		} else {
			others = append(others, f)
		}
	}
	fields := slices.Concat(own, others) // those that say where it died, and how often, are never surplus
	kept := fields[:min(len(fields), maxFields-1)]
	surplus := append(appendFields(nil, fields[len(kept):]), table...)
	for i, f := range kept {
		if !readableValue(f.value, 0) {
			kept[i].value = appendSized([]byte{'x'}, f.value)
			change = fmt.Sprintf("%q is over %d levels deep or has over %d members, so it is given as bytes", f.name, maxNesting, maxFields)
		}
	}
	if len(surplus) > 0 {
		kept = append(kept, field{[]byte(surplusHeader), appendSized([]byte{'x'}, surplus)})
		change = fmt.Sprintf("all but %d are given as bytes in %q", len(kept)-1, surplusHeader)
	}
	mended = append(appendSized(slices.Clone(before), appendFields(nil, kept)), after...)
	binary.BigEndian.PutUint32(mended[frameSizeAt:], uint32(len(mended)-frameHead-1))
	return mended, change
}

// cutHeaders splits a header frame around its table, and drops the table's size. If it finds none, table is empty.
func cutHeaders(frame []byte) (before, table, after []byte) {
	at := flagsAt + 2
	if len(frame) < at || frame[flagsAt]&hasHeaders == 0 {
		return frame, nil, nil
	}
	for _, flag := range [...]byte{hasContentType, hasContentEncoding} {
		if frame[flagsAt]&flag != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	size, ok := sizeOf(frame[min(at, len(frame)):])
	if !ok {
		return frame, nil, nil
	}
	return frame[:at], frame[at+4 : at+size], frame[at+size:]
}

// cutField takes the first member off a table, which names them, or an array.
func cutField(fields []byte, named bool) (f field, rest []byte, ok bool) {
	if named && len(fields) > 0 {
		end := min(1+int(fields[0]), len(fields))
		f.name, fields = fields[1:end], fields[end:]
	}
	if len(fields) == 0 {
		return f, nil, false
	}
	size, ok := 0, true
	switch fields[0] {
	case 'V':
	case 't', 'b', 'B':
		size = 1
	case 's', 'u':
		size = 2
	case 'I', 'i', 'f':
		size = 4
	case 'D':
		size = 5
	case 'l', 'L', 'd', 'T':
		size = 8
	case 'S', 'x', 'F', 'A':
		size, ok = sizeOf(fields[1:])
	default:
		ok = false
	}
	if !ok || size >= len(fields) {
		return f, nil, false
	}
	f.value = fields[:1+size]
	return f, fields[1+size:], true
}

// sizeOf returns the length of what appendSized wrote at the start of b, if all of it is there.
func sizeOf(b []byte) (size int, ok bool) {
	if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
		return 0, false
	}
	return 4 + int(binary.BigEndian.Uint32(b)), true
}

func appendSized(b, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(data))), data...)
}

func appendFields(b []byte, fields []field) []byte {
	for _, f := range fields {
		b = append(append(append(b, byte(len(f.name))), f.name...), f.value...)
	}
	return b
}
