package amqp

import (
	"bytes"
	"encoding/binary"
	"testing"
)

func headerFrameOf(table []byte) []byte {
	frame := append(make([]byte, flagsAt), hasContentType|hasHeaders, 0, 1, 't')
	frame = append(appendSized(frame, table), 0xce)
	frame[0] = headerFrame
	binary.BigEndian.PutUint32(frame[frameSizeAt:], uint32(len(frame)-frameHead-1))
	return frame
}

func FuzzAnyHeadersAreReadableOrMendedWithNothingLost(f *testing.F) {
	deep := []byte("V")
	for range maxNesting + 1 {
		deep = appendSized([]byte("A"), deep)
	}
	for _, table := range []string{"", "\x01aL12345678", "\x01aV\x01b?", "\x01aS\xff\xff\xff\xff", "\xff", "\x01a" + string(deep), "\x01aF\x00\x00\x00\x01?"} {
		f.Add([]byte(table))
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		readable(bytes.Clone(table)) // as a whole frame, which it is not
		frame := headerFrameOf(table)
		if readable(frame) {
			return
		}
		mended, change := mend(bytes.Clone(frame))
		_, after, _ := cutHeaders(mended)
		if !readable(mended) || change == "" || len(after) <= len(table) || !bytes.Equal(mended, headerFrameOf(after)) {
			t.Errorf("%q became %q: %s", frame, mended, change)
		}
	})
}
