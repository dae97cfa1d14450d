package kafka

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func oldFormat(magic int8, attributes protocol.Attributes, offset, timestamp int64, value []byte) []byte {
	b := (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: int8(attributes), Timestamp: timestamp, Value: value}).AppendTo(nil)
	if magic == 0 {
		b = (&kmsg.MessageV0{Offset: offset, Attributes: int8(attributes), Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	binary.BigEndian.PutUint32(b[leaderEpochAt:], crc32.ChecksumIEEE(b[magicAt:]))
	return b
}

func gzipped(t *testing.T, parts ...[]byte) []byte {
	var out bytes.Buffer
	w := protocol.Gzip.Compression().Codec().NewWriter(&out)
	_, err := w.Write(bytes.Join(parts, nil))
	check.OK(t, err)
	check.OK(t, w.Close())
	return out.Bytes()
}

func TestTheOldFormatsKeepTheirOffsetsAndTimesThroughCompaction(t *testing.T) {
	data := bytes.Join([][]byte{
		oldFormat(0, 0, 3, 0, []byte("a")),
		oldFormat(0, protocol.Gzip, 9, 0, gzipped(t, oldFormat(0, 0, 5, 0, []byte("b")), oldFormat(0, 0, 9, 0, nil))),
		oldFormat(1, protocol.Gzip, 14, 7, gzipped(t, oldFormat(1, 0, 0, 6, []byte("c")), oldFormat(1, 0, 4, 7, []byte{}))),
		oldFormat(1, protocol.Gzip|logAppendTime, 15, 99, gzipped(t, oldFormat(1, 0, 0, 8, []byte("d")))),
	}, nil)
	got, err := (&batches{data: data}).unpack(0, maxInflatedBytes)
	check.OK(t, err)
	want := []record{
		{offset: 3, value: []byte("a")}, {offset: 5, value: []byte("b")}, {offset: 9},
		{offset: 10, value: []byte("c"), time: time.UnixMilli(6)}, {offset: 14, value: []byte{}, time: time.UnixMilli(7)},
		{offset: 15, value: []byte("d"), time: time.UnixMilli(99)},
	}
	check.Equal(t, "records", len(got.records), len(want))
	for i, r := range got.records {
		if !sameRecord(r, want[i]) || r.offset != want[i].offset || !r.time.Equal(want[i].time) {
			t.Errorf("got %+v, want %+v", r, want[i])
		}
	}
}

func TestAnOldBatchInflatesOnlyUpToTheBound(t *testing.T) {
	data := oldFormat(1, protocol.Gzip, 0, 1, gzipped(t, oldFormat(1, 0, 0, 1, make([]byte, 2000))))
	_, err := (&batches{data: data}).unpack(0, 1000)
	check.Is(t, err, transport.ErrQuota)
}
