package payload

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Compression is a way to compress bodies.
type Compression string

// Zstd is the faster, and Gzip is the one that every language can read.
const (
	Zstd Compression = "zstd"
	Gzip Compression = "gzip"
)

type compressor interface {
	compress(plain []byte) []byte

	// inflate fails with errGrows rather than return more than limit bytes.
	inflate(packed []byte, limit int) ([]byte, error)
}

var compressors = map[Compression]compressor{Zstd: zstdFormat{}, Gzip: gzipFormat{}}

var errGrows = errors.New("it inflates past its limit")

func inflate(c Compression, packed []byte, size int) ([]byte, error) {
	plain, err := compressors[c].inflate(packed, size)
	switch {
	case errors.Is(err, errGrows):
		return nil, fmt.Errorf("%w: it inflates past the %d bytes that it declares", ErrTooLarge, size)
	case err != nil:
		return nil, fmt.Errorf("%w: %s: %w", ErrTampered, c, err)
	}
	return plain, nil
}

// With no stream they start no goroutine, and with these options they cannot fail.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder { e, _ := zstd.NewWriter(nil); return e })
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(maxMaxBytes))
		return d
	})
)

type zstdFormat struct{}

func (zstdFormat) compress(plain []byte) []byte { return zstdEncoder().EncodeAll(plain, nil) }

func (zstdFormat) inflate(packed []byte, limit int) ([]byte, error) {
	plain, err := zstdDecoder().DecodeAll(packed, make([]byte, 0, limit))
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = errGrows
	}
	return plain, err
}

// A gzip writer takes about a megabyte.
var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

type gzipFormat struct{}

func (gzipFormat) compress(plain []byte) []byte {
	var out bytes.Buffer
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	w.Reset(&out)
	_, _ = w.Write(plain) // a Buffer takes everything
	_ = w.Close()
	return out.Bytes()
}

func (gzipFormat) inflate(packed []byte, limit int) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return readAtMost(r, limit)
}

// readAtMost fails with errGrows if r has more than limit bytes. It is for a body of about that size.
func readAtMost(r io.Reader, limit int) ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, limit+1+bytes.MinRead))
	if _, err := out.ReadFrom(io.LimitReader(r, int64(limit)+1)); err != nil {
		return nil, err
	}
	if out.Len() > limit {
		return nil, errGrows
	}
	return out.Bytes(), nil
}
