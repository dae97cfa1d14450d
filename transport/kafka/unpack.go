package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/transport"
)

const (
	minRecordBytes = 7 // the size of a record with no key, value or headers
	noTimestamp    = -1
)

// readBatch decodes a batch. kafka-go's decoder decompresses with no limit, stops silently at a bad record, and took
// half of a consumer's time.
func readBatch(b []byte, h batchHeader, maxInflated int64) (records []record, err error) {
	if maxInflated = min(maxInflated, math.MaxInt32); h.count < 0 {
		records, err = readOldBatch(b, maxInflated)
	} else {
		records, err = readRecords(b, h, maxInflated)
	}
	for i := range records {
		records[i].epoch, records[i].weight = h.leaderEpoch, weigh(records[i].size())
	}
	return records, err
}

func readRecords(b []byte, h batchHeader, maxInflated int64) (_ []record, err error) {
	if crc32.Checksum(b[attributesAt:], castagnoli) != uint32(int32At(b, checksumAt)) {
		return nil, errors.New("its checksum is wrong")
	}
	all := fields{rest: b[headerBytes:]}
	if h.attributes.Compression() != 0 {
		if all.rest, err = inflate(all.rest, h.attributes, maxInflated); err != nil {
			return nil, err
		}
	}
	records := make([]record, 0, min(int(h.count), len(all.rest)/minRecordBytes, 4096))
	var last record
	for range h.count {
		one := fields{rest: bytes.Clone(all.bytes())} // or a record that is held for long would keep the whole fetch alive
		var at int64
		if last, at = one.record(last.headers, int64At(b, 0), int64At(b, firstTimeAt)); one.bad {
			return nil, fmt.Errorf("only %d of its %d records could be decoded", len(records), h.count)
		}
		if h.attributes&logAppendTime != 0 {
			at = int64At(b, maxTimeAt)
		}
		last.setTime(at)
		records = append(records, last)
	}
	return records, nil
}

func inflate(compressed []byte, attributes protocol.Attributes, limit int64) ([]byte, error) {
	codec := attributes.Compression().Codec()
	if codec == nil {
		return nil, fmt.Errorf("it has the unknown compression %d", attributes.Compression())
	}
	in := codec.NewReader(bytes.NewReader(compressed))
	defer in.Close()
	out := bytes.NewBuffer(make([]byte, 0, 4*len(compressed)))
	if _, err := io.CopyN(out, in, limit+1); err == nil {
		return nil, fmt.Errorf("%w: it decompresses to more than %d bytes; a higher PrefetchBytes raises that limit", transport.ErrQuota, limit)
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return out.Bytes(), nil
}

// fields reads the parts of records. After the first that is cut short, it gives zero values.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) record(like []protocol.Header, firstOffset, firstTime int64) (r record, timestamp int64) {
	f.take(1) // its attributes, of which Kafka has defined none
	timestamp, offset := firstTime+f.number(), firstOffset+f.number()
	r = f.contents(like)
	r.offset = offset
	return r, timestamp
}

// contents reads a key, a value and headers. It takes the headers' names from like, where they are the same.
func (f *fields) contents(like []protocol.Header) (r record) {
	r.key = f.bytes()
	r.value = f.bytes()
	count := f.number()
	if f.bad = f.bad || count < 0 || count > int64(len(f.rest)/2); f.bad || count == 0 {
		return r
	}
	r.headers = make([]protocol.Header, count)
	for i := range r.headers {
		h := &r.headers[i]
		if name := f.bytes(); i < len(like) && like[i].Key == string(name) {
			h.Key = like[i].Key
		} else {
			h.Key = string(name)
		}
		h.Value = f.bytes()
	}
	return r
}

func (f *fields) number() int64 {
	n, size := binary.Varint(f.rest)
	if size <= 0 {
		f.rest, f.bad = nil, true
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

// bytes returns nil for Kafka's null.
func (f *fields) bytes() []byte {
	if n := f.number(); n >= 0 {
		return f.take(n)
	}
	return nil
}

func (f *fields) take(n int64) (b []byte) {
	if n > int64(len(f.rest)) {
		f.rest, f.bad = nil, true
		return nil
	}
	b, f.rest = f.rest[:n:n], f.rest[n:]
	return b
}
