package disk

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/store/record"
)

// The stored format. In the events bucket a key is the seq, and the bucket's sequence is its count. A value
// is a CRC-32C of the key and all that follows, the time of publishing in Unix nanoseconds, and the message
// as package record writes it. Numbers are big-endian. bbolt itself checks only its first two pages.
const (
	formatVersion = 1
	sumSize       = 4
	headSize      = sumSize + 8
)

var (
	metaBucket   = []byte("holdfast")
	versionKey   = []byte("version")
	eventsBucket = []byte("events")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func key(seq uint64) []byte { return binary.BigEndian.AppendUint64(nil, seq) }

func checksum(key, rest []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, rest)
}

func encode(r buffer.Record) []byte {
	value := make([]byte, sumSize, headSize+r.Message.Size()+128)
	value = record.Append(binary.BigEndian.AppendUint64(value, uint64(r.Added.UnixNano())), r.Message)
	binary.BigEndian.PutUint32(value, checksum(key(r.Seq), value[sumSize:]))
	return value
}

func decode(key, value []byte) (buffer.Record, error) {
	if len(key) != 8 || len(value) < headSize {
		return buffer.Record{}, errors.New("it is cut short")
	}
	if binary.BigEndian.Uint32(value) != checksum(key, value[sumSize:]) {
		return buffer.Record{}, errors.New("its checksum is wrong")
	}
	m, err := record.Parse(value[headSize:])
	return buffer.Record{Seq: binary.BigEndian.Uint64(key), Added: time.Unix(0, int64(binary.BigEndian.Uint64(value[sumSize:]))), Message: m}, err
}
