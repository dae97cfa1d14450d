package ops

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/klauspost/compress/zstd"
)

const blockBytes = 128 << 10

// shelf keeps records compressed, a block at a time. Dead letters are much alike, so they take a fraction of their size. It only
// ever appends, so a copy can be read while the original grows.
type shelf struct {
	blocks []block
	open   []byte
	count  int
	sealed int // records in blocks
	size   int // bytes of blocks

	encoder *zstd.Encoder // while it grows
}

type block struct {
	first int // the number of its first record
	data  []byte
}

// add returns the record's number.
func (s *shelf) add(record []byte) int {
	s.open = append(binary.AppendUvarint(s.open, uint64(len(record))), record...)
	if s.count++; len(s.open) >= blockBytes {
		s.seal()
	}
	return s.count - 1
}

func (s *shelf) seal() {
	if len(s.open) == 0 {
		return
	}
	if s.encoder == nil { // the options are valid
		s.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(blockBytes), zstd.WithEncoderConcurrency(1))
	}
	packed := slices.Clone(s.encoder.EncodeAll(s.open, nil))
	s.blocks = append(s.blocks, block{s.sealed, packed})
	s.open, s.sealed, s.size = nil, s.count, s.size+len(packed)
}

// close is for a shelf that will grow no more.
func (s *shelf) close() { s.seal(); s.encoder = nil }

// shelfReader is quick for records that are near each other.
type shelfReader struct {
	shelf
	first   int
	records [][]byte
	plain   []byte
	decoder *zstd.Decoder
}

// get returns memory that is good until the next call.
func (r *shelfReader) get(n int) []byte {
	if n < r.first || n >= r.first+len(r.records) {
		data := r.open
		if r.first = r.sealed; n < r.sealed {
			b := r.blocks[sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].first > n })-1]
			if r.decoder == nil {
				r.decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)) // which starts no goroutine
			}
			r.plain, _ = r.decoder.DecodeAll(b.data, r.plain[:0]) // it is seal's own
			r.first, data = b.first, r.plain
		}
		for r.records = r.records[:0]; len(data) > 0; {
			size, width := binary.Uvarint(data)
			r.records, data = append(r.records, data[width:][:size]), data[width:][size:]
		}
	}
	return r.records[n-r.first]
}
