package kafka

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// These are the places in a batch's header.
const (
	lengthAt      = 8
	leaderEpochAt = 12
	magicAt       = 16
	checksumAt    = 17
	attributesAt  = 21
	lastDeltaAt   = 23
	firstTimeAt   = 27
	maxTimeAt     = 35
	producerAt    = 43
	epochAt       = 51
	sequenceAt    = 53
	countAt       = 57
	headerBytes   = 61

	compressionBits protocol.Attributes = 7
	logAppendTime   protocol.Attributes = 1 << 3
)

const (
	unpackBytes      = 1 << 20  // decoded at a time, or one batch that is larger
	maxInflatedBytes = 65 << 20 // of one batch: the largest MaxBodyBytes, and its headers
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func int32At(b []byte, at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func int64At(b []byte, at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

// firstBatch returns nil unless data begins with a whole batch. A broker may cut the last one short.
func firstBatch(data []byte) []byte {
	if len(data) <= magicAt {
		return nil
	}
	size := int64(int32At(data, lengthAt)) + leaderEpochAt
	if size <= magicAt || size > int64(len(data)) {
		return nil
	}
	return data[:size]
}

// fetched is some records of a partition, and where to read on.
type fetched struct {
	records []record
	size    int
	next    position
}

// batches is what a fetch gave for a partition, and is not yet decoded. Several readers may share its data.
type batches struct {
	data    []byte
	aborted []fetch.ResponseTransaction
}

func (raw *batches) empty() bool { return firstBatch(raw.data) == nil }

// compressed also reports any batch of the old formats, whose attributes are elsewhere.
func (raw *batches) compressed() bool {
	for rest := raw.data; firstBatch(rest) != nil; rest = rest[len(firstBatch(rest)):] {
		if h, _ := readHeader(firstBatch(rest)); h.count < 0 || h.attributes.Compression() != 0 {
			return true
		}
	}
	return false
}

// unpack takes batches until their records come to unpackBytes. It leaves out transaction markers, aborted
// records, and the start of a batch that lies before from. A batch that cannot be read, or that decompresses to
// more than maxInflated, ends the result, or fails it if it is the first.
func (raw *batches) unpack(from, maxInflated int64) (fetched, error) {
	all := fetched{next: position{from, noEpoch}}
	var parts [][]record
	for !raw.empty() && all.size < unpackBytes {
		b := firstBatch(raw.data)
		h, err := readHeader(b)
		covers := func(t fetch.ResponseTransaction) bool { return t.ProducerID == h.producer && t.FirstOffset <= h.last }
		var records []record
		switch {
		case err != nil:
		case h.attributes.Control(): // it ends its producer's transaction
			raw.aborted = slices.DeleteFunc(raw.aborted, covers)
		case h.count == 0: // compaction keeps the header of a producer's last batch
		case !h.attributes.Transactional() || !slices.ContainsFunc(raw.aborted, covers):
			records, err = readBatch(b, h, maxInflated)
		}
		if err != nil && all.next.offset == from {
			return fetched{}, fmt.Errorf("the batch at offset %d is unreadable: %w", int64At(b, 0), err)
		} else if err != nil {
			break
		}
		if raw.data = raw.data[len(b):]; h.last < from {
			continue
		}
		all.next, records = position{h.last + 1, h.leaderEpoch}, slices.DeleteFunc(records, func(r record) bool { return r.offset < from })
		parts = append(parts, records)
		for i := range records {
			all.size += records[i].weight
		}
	}
	if all.next.offset == from {
		return fetched{}, fmt.Errorf("the broker gave only batches from before offset %d", from)
	}
	all.records = slices.Concat(parts...)
	return all, nil
}

type batchHeader struct {
	last        int64 // its last offset, even if compaction has taken that record
	leaderEpoch int32
	attributes  protocol.Attributes
	producer    int64
	count       int32 // -1 if the format does not say
}

func readHeader(b []byte) (batchHeader, error) {
	if b[magicAt] < 2 { // from before Kafka 0.11: one record, or some that are compressed under the last one's offset
		return batchHeader{last: int64At(b, 0), leaderEpoch: noEpoch, count: -1}, nil
	}
	if len(b) < headerBytes {
		return batchHeader{}, io.ErrUnexpectedEOF
	}
	h := batchHeader{
		last: int64At(b, 0) + int64(int32At(b, lastDeltaAt)), leaderEpoch: int32At(b, leaderEpochAt),
		attributes: protocol.Attributes(binary.BigEndian.Uint16(b[attributesAt:])), producer: int64At(b, producerAt), count: int32At(b, countAt),
	}
	if h.count < 0 {
		return h, fmt.Errorf("it claims %d records", h.count)
	}
	return h, nil
}
