package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/segmentio/kafka-go/protocol"
)

// A batch is packed when it is sent, from records that their calls have encoded. kafka-go can only encode a whole
// batch at once, and would read the callers' bodies after a call that was cancelled has returned.

// maxRecordPrefix is the most that precedes an encoded record: its length, attributes, and time and offset deltas.
const maxRecordPrefix = 2 + 2*binary.MaxVarintLen32

// encode returns each record's key, value and headers in Kafka's form. They share no memory with the records.
func (b *batch) encode() [][]byte {
	all, encoded := make([]byte, 0, b.size), make([][]byte, len(b.records))
	for i, o := range b.records {
		from := len(all)
		all = appendNullable(appendNullable(all, o.key), o.value)
		all = binary.AppendVarint(all, int64(len(o.headers)))
		for _, h := range o.headers {
			all = appendNullable(append(binary.AppendVarint(all, int64(len(h.Key))), h.Key...), h.Value)
		}
		encoded[i] = all[from:]
	}
	return encoded
}

func appendNullable(to, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(to, -1)
	}
	return append(binary.AppendVarint(to, int64(len(b))), b...)
}

// pack returns a batch of encoded records, after its size in four bytes. Their timestamp is the time of sending:
// retention goes by it, and would soon delete an event that is about the past.
func pack(records [][]byte, compression protocol.Attributes, from *identity, sequence int32) ([]byte, error) {
	size := 4 + headerBytes
	for _, r := range records {
		size += maxRecordPrefix + len(r)
	}
	packed := make([]byte, 4+headerBytes, size)
	for i, r := range records {
		var room [maxRecordPrefix]byte
		deltas := binary.AppendVarint(room[:2], int64(i))
		packed = append(append(binary.AppendVarint(packed, int64(len(deltas)+len(r))), deltas...), r...)
	}
	if codec := compression.Compression().Codec(); codec != nil {
		out := bytes.NewBuffer(make([]byte, 4+headerBytes))
		w := codec.NewWriter(out)
		_, err := w.Write(packed[4+headerBytes:])
		if err = errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		packed = out.Bytes()
	}

	b, now := packed[4:], uint64(time.Now().UnixMilli())
	producer, epoch := int64(-1), int16(-1)
	if from.idempotent() {
		producer, epoch = from.producer, from.epoch
	} else {
		sequence = -1
	}
	binary.BigEndian.PutUint32(packed, uint32(len(b)))
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	binary.BigEndian.PutUint32(b[leaderEpochAt:], ^uint32(0))
	b[magicAt] = 2
	binary.BigEndian.PutUint16(b[attributesAt:], uint16(compression))
	binary.BigEndian.PutUint32(b[lastDeltaAt:], uint32(len(records)-1))
	binary.BigEndian.PutUint64(b[firstTimeAt:], now)
	binary.BigEndian.PutUint64(b[maxTimeAt:], now)
	binary.BigEndian.PutUint64(b[producerAt:], uint64(producer))
	binary.BigEndian.PutUint16(b[epochAt:], uint16(epoch))
	binary.BigEndian.PutUint32(b[sequenceAt:], uint32(sequence))
	binary.BigEndian.PutUint32(b[countAt:], uint32(len(records)))
	binary.BigEndian.PutUint32(b[checksumAt:], crc32.Checksum(b[attributesAt:], castagnoli))
	return packed, nil
}
