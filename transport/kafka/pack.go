package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/transport"
)

// A batch is packed when it is sent, from records that their calls have encoded. kafka-go can only encode a whole
// batch at once, and would read the callers' bodies after a call that was cancelled has returned.

const (
	maxRecordPrefix  = 2 + 2*binary.MaxVarintLen32 // a record's length, attributes, and time and offset deltas
	usualHeaderBytes = 96                          // what CloudEvents and the lengths add to a message's size
)

// encoded is a record's key, value and headers in Kafka's form. It shares no memory with its source.
type encoded []byte

func (r *record) encode() encoded {
	e := binary.AppendVarint(appendNullable(appendNullable(make(encoded, 0, r.size()), r.key), r.value), int64(len(r.headers)))
	for _, h := range r.headers {
		e = appendNullable(appendSized(e, h.Key), h.Value)
	}
	return e
}

// encoder gives the records of one call their memory in one piece.
type encoder struct {
	all     []byte
	headers []string // names and values
}

func newEncoder(size int) *encoder {
	return &encoder{all: make([]byte, 0, size), headers: make([]string, 0, 16)}
}

// encode needs m's ID and Time set. It gives an empty body an empty value unless m is marked as a tombstone, since
// null would delete the key from a compacted topic.
func (e *encoder) encode(m *transport.Message, inFamily bool) encoded {
	tombstone := len(m.Body) == 0 && m.Headers[TombstoneHeader] == "true"
	if tombstone {
		m = m.Clone()
		delete(m.Headers, TombstoneHeader)
	}
	e.headers = e.headers[:0]
	binding := cloudEvents
	binding.SendersType = !inFamily // where the type is all that tells the topic
	binding.Encode(m, func(name, value string) { e.headers = append(e.headers, name, value) })
	all, from := e.all, len(e.all)
	if m.Key == "" {
		all = appendNullable(all, nil)
	} else {
		all = appendSized(all, m.Key)
	}
	if tombstone {
		all = appendNullable(all, nil)
	} else {
		all = appendSized(all, m.Body)
	}
	all = binary.AppendVarint(all, int64(len(e.headers)/2))
	for _, text := range e.headers {
		all = appendSized(all, text)
	}
	e.all = all
	return slices.Clip(all[from:])
}

func appendSized[T string | []byte](to []byte, content T) []byte {
	return append(binary.AppendVarint(to, int64(len(content))), content...)
}

func appendNullable(to, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(to, -1)
	}
	return appendSized(to, b)
}

func (e encoded) key() []byte { return (&fields{rest: e}).bytes() }

func (e encoded) decode() record { return (&fields{rest: e}).contents(nil) }

// size is at least what e adds to a batch.
func (e encoded) size() int { return maxRecordPrefix + len(e) }

// pack returns a batch of encoded records, after its size in four bytes. Their timestamp is the time of sending:
// retention goes by it, and would soon delete an event that is about the past.
func pack(records []encoded, compression protocol.Attributes, from *identity, sequence int32) ([]byte, error) {
	size := 4 + headerBytes
	for _, r := range records {
		size += r.size()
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
