package kafka

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"

	"github.com/segmentio/kafka-go/protocol"
)

// oldMessage is a record in a format from before Kafka 0.11. One that is compressed has others as its value.
type oldMessage struct {
	record
	magic      byte
	attributes protocol.Attributes
	timestamp  int64
}

// readOldBatch decodes one such message, or those in it.
func readOldBatch(b []byte, maxInflated int64) (records []record, err error) {
	outer, err := readOldMessage(b)
	if err != nil {
		return nil, err
	}
	if outer.attributes.Compression() == 0 {
		outer.setTime(outer.timestamp)
		return []record{outer.record}, nil
	}
	rest, err := inflate(outer.value, outer.attributes, maxInflated)
	if err != nil {
		return nil, err
	}
	for len(rest) > 0 {
		one := firstBatch(rest)
		inner, err := readOldMessage(one)
		if err != nil {
			return nil, err
		}
		if outer.attributes&logAppendTime != 0 {
			inner.timestamp = outer.timestamp
		}
		inner.setTime(inner.timestamp)
		records, rest = append(records, inner.record), rest[len(one):]
	}
	if outer.magic > 0 && len(records) > 0 { // the inner offsets are relative, and compaction leaves gaps in them
		base := outer.offset - records[len(records)-1].offset
		for i := range records {
			records[i].offset += base
		}
	}
	return records, nil
}

func readOldMessage(b []byte) (m oldMessage, err error) {
	const checksumAt = leaderEpochAt
	if len(b) <= magicAt+1 {
		return m, io.ErrUnexpectedEOF
	}
	if crc32.ChecksumIEEE(b[magicAt:]) != uint32(int32At(b, checksumAt)) {
		return m, errors.New("its checksum is wrong")
	}
	m = oldMessage{magic: b[magicAt], attributes: protocol.Attributes(b[magicAt+1]), timestamp: noTimestamp}
	f := fields{rest: b[magicAt+2:]}
	if m.magic > 0 {
		if timestamp := f.take(8); !f.bad {
			m.timestamp = int64At(timestamp, 0)
		}
	}
	m.offset = int64At(b, 0)
	m.key = bytes.Clone(f.oldBytes())
	if m.value = bytes.Clone(f.oldBytes()); f.bad {
		return m, io.ErrUnexpectedEOF
	}
	return m, nil
}

// oldBytes returns nil for Kafka's null.
func (f *fields) oldBytes() []byte {
	if size := f.take(4); !f.bad && int32At(size, 0) >= 0 {
		return f.take(int64(int32At(size, 0)))
	}
	return nil
}
