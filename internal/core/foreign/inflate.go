// Package foreign reads messages as other clients write them: compressed, or inside a CloudEvents envelope.
package foreign

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/transport"
)

// MaxInflated bounds what a compressed body may grow to.
const MaxInflated = 64 << 20

// EncodingHeader names how a body is compressed. Some clients put its character set there instead, or as well.
const EncodingHeader = "content-encoding"

const maxCodings = 4

// Header returns the value of m's header with that name, in any letter case.
func Header(m *transport.Message, name string) string {
	if value, found := m.Headers[name]; found || len(m.Headers) == 0 {
		return value
	}
	var first string // of several spellings, so that each delivery gives the same answer
	for other := range m.Headers {
		if strings.EqualFold(other, name) && (first == "" || other < first) {
			first = other
		}
	}
	if first == "" {
		return ""
	}
	return m.Headers[first]
}

// Inflate returns m's body with its gzip and deflate codings undone, if that is at most limit bytes. It also returns
// what is left of the content encoding, which is whatever it does not know.
func Inflate(m *transport.Message, limit int) (body []byte, rest string, err error) {
	encoding := Header(m, EncodingHeader)
	if encoding == "" || len(m.Body) == 0 {
		return m.Body, encoding, nil
	}
	// HTTP puts commas between codings. Spring puts a colon before the character set.
	codings := strings.FieldsFunc(encoding, func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
	if len(codings) > maxCodings {
		return nil, "", fmt.Errorf("the content encoding %.80q has more than %d parts", encoding, maxCodings)
	}
	body = m.Body
	for i, coding := range slices.Backward(codings) {
		open := readerOf(coding)
		if open == nil {
			continue
		}
		if codings = slices.Delete(codings, i, i+1); json.Valid(body) { // a relay has inflated it, and kept the header
			continue
		}
		if body, err = inflate(open, body, limit); err != nil {
			return nil, "", fmt.Errorf("inflate the %s body: %w", coding, err)
		}
	}
	return body, strings.Join(codings, ", "), nil
}

type opener func(io.Reader) (io.ReadCloser, error)

func readerOf(coding string) opener {
	switch strings.ToLower(coding) {
	case "gzip", "x-gzip":
		return func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }
	case "deflate", "zlib":
		return zlib.NewReader
	}
	return nil
}

func inflate(open opener, packed []byte, limit int) ([]byte, error) {
	r, err := open(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(body) > limit {
		return nil, fmt.Errorf("it grows past the limit of %d MiB", limit>>20)
	}
	return body, err
}
