package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/transport"
)

// minRecordBytes is the size of a record with no key, value or headers.
const minRecordBytes = 7

// readBatch decodes a batch. kafka-go does that only for the old formats: it decompresses with no limit, stops
// silently at a bad record, and took half of a consumer's time.
func readBatch(b []byte, h batchHeader, maxInflated int64) (records []record, err error) {
	if h.count < 0 {
		records, err = readOldBatch(b)
	} else {
		records, err = readRecords(b, h, maxInflated)
	}
	for i := range records {
		r := &records[i]
		if r.epoch, r.weight = h.leaderEpoch, weigh(r.size()); !h.appended.IsZero() {
			r.time = h.appended
		} else if r.time.UnixMilli() <= 0 {
			r.time = time.Time{}
		}
	}
	return records, err
}

func readRecords(b []byte, h batchHeader, maxInflated int64) (_ []record, err error) {
	if crc32.Checksum(b[attributesAt:], castagnoli) != uint32(int32At(b, checksumAt)) {
		return nil, errors.New("its checksum is wrong")
	}
	all := fields{rest: b[headerBytes:]}
	if h.attributes.Compression() != 0 {
		if all.rest, err = inflate(all.rest, h, min(maxInflated, math.MaxInt32)); err != nil {
			return nil, err
		}
	}
	records := make([]record, 0, min(int(h.count), len(all.rest)/minRecordBytes, 4096))
	var last record
	for range h.count {
		one := fields{rest: bytes.Clone(all.bytes())} // or a record that is held for long would keep the whole fetch alive
		if last = one.record(last.headers, int64At(b, 0), int64At(b, firstTimeAt)); one.bad {
			return nil, fmt.Errorf("only %d of its %d records could be decoded", len(records), h.count)
		}
		records = append(records, last)
	}
	return records, nil
}

func inflate(compressed []byte, h batchHeader, limit int64) ([]byte, error) {
	codec := h.attributes.Compression().Codec()
	if codec == nil {
		return nil, fmt.Errorf("it has the unknown compression %d", h.attributes.Compression())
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

func (f *fields) record(like []protocol.Header, firstOffset, firstTime int64) record {
	f.take(1) // its attributes, of which Kafka has defined none
	at, offset := firstTime+f.number(), firstOffset+f.number()
	r := f.contents(like)
	r.time, r.offset = time.UnixMilli(at), offset
	return r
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

// readOldBatch decodes what was stored in a format from before Kafka 0.11.
func readOldBatch(b []byte) (records []record, err error) {
	var set protocol.RecordSet
	sized := io.MultiReader(bytes.NewReader(binary.BigEndian.AppendUint32(nil, uint32(len(b)))), bytes.NewReader(b))
	if _, err := set.ReadFrom(sized); err != nil {
		return nil, err
	}
	for set.Records != nil {
		raw, err := set.Records.ReadRecord()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		key, keyErr := readBytes(raw.Key)
		value, valueErr := readBytes(raw.Value)
		if err := errors.Join(keyErr, valueErr); err != nil {
			return nil, err
		}
		records = append(records, record{key: key, value: value, offset: raw.Offset, time: raw.Time})
	}
	return records, nil
}

func readBytes(b protocol.Bytes) ([]byte, error) {
	if b == nil {
		return nil, nil
	}
	defer b.Close()
	all := make([]byte, b.Len())
	if _, err := io.ReadFull(b, all); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	return all, nil
}
