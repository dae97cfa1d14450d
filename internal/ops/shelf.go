package ops

import (
	"encoding/binary"
	"slices"
	"sort"
	"sync"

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
}

type block struct {
	first int // the number of its first record
	data  []byte
}

// Their options are valid, so neither can fail.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(blockBytes), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder { d, _ := zstd.NewReader(nil); return d })
)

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
	packed := slices.Clone(compressor().EncodeAll(s.open, nil))
	s.blocks = append(s.blocks, block{s.sealed, packed})
	s.open, s.sealed, s.size = nil, s.count, s.size+len(packed)
}

// shelfReader is quick for records that are near each other.
type shelfReader struct {
	shelf
	first   int
	records [][]byte
	plain   []byte
}

// get returns memory that is good until the next call.
func (r *shelfReader) get(n int) []byte {
	if n < r.first || n >= r.first+len(r.records) {
		data := r.open
		if r.first = r.sealed; n < r.sealed {
			b := r.blocks[sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].first > n })-1]
			r.plain, _ = decompressor().DecodeAll(b.data, r.plain[:0]) // it is seal's own
			r.first, data = b.first, r.plain
		}
		for r.records = r.records[:0]; len(data) > 0; {
			size, width := binary.Uvarint(data)
			r.records, data = append(r.records, data[width:][:size]), data[width:][size:]
		}
	}
	return r.records[n-r.first]
}
