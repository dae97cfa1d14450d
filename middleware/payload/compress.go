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

func (c Compression) known() bool { return c == Zstd || c == Gzip }

// newCompressors returns what reads each format, and writes the given one.
func newCompressors(writes Compression) map[Compression]compressor {
	return map[Compression]compressor{Zstd: newZstd(writes == Zstd), Gzip: gzipFormat{}}
}

var errGrows = errors.New("it inflates past its limit")

func (p *Packer) inflate(c Compression, packed []byte, size int) ([]byte, error) {
	plain, err := p.compressors[c].inflate(packed, size)
	switch {
	case errors.Is(err, errGrows):
		return nil, fmt.Errorf("%w: it inflates past the %d bytes that it declares", ErrTooLarge, size)
	case err != nil:
		return nil, fmt.Errorf("%w: %s: %w", ErrTampered, c, err)
	}
	return plain, nil
}

type zstdFormat struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

// newZstd gives each Packer its own channels, and makes them at once: one that a testing/synctest bubble has made
// crashes the process when it is used outside. With no stream it starts no goroutine, and these options cannot fail.
func newZstd(writes bool) (z zstdFormat) {
	z.decoder, _ = zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(maxMaxBytes))
	if writes {
		z.encoder, _ = zstd.NewWriter(nil)
		z.compress([]byte{0})
	}
	return z
}

// compress makes room first, since growing would copy a large body that does not shrink several times.
func (z zstdFormat) compress(plain []byte) []byte {
	return z.encoder.EncodeAll(plain, make([]byte, 0, z.encoder.MaxEncodedSize(len(plain))))
}

func (z zstdFormat) inflate(packed []byte, limit int) ([]byte, error) {
	plain, err := z.decoder.DecodeAll(packed, make([]byte, 0, limit))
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
