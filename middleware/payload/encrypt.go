package payload

import (
	"bytes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"io"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/core/keytext"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/transport"
)

// Encrypted data is a stored format: a salt, and then the nonce, ciphertext and tag of AES-256-GCM.
//
// Random nonces are safe for 2³² messages under one cipher key, which a busy system reaches in days. So the cipher key is
// derived from the user's with the salt, and a publisher takes a new salt each time that it asks for the current key.
const (
	saltBytes    = 16
	sealOverhead = saltBytes + 12 + 16
)

// sealer encrypts with one key and salt.
type sealer struct {
	id   string
	salt []byte
	gcm  cipher.AEAD
}

func newSealer(id string, secret []byte) (s *sealer, err error) {
	s = &sealer{id: id, salt: make([]byte, saltBytes)}
	_, _ = rand.Read(s.salt) // it never fails
	s.gcm, err = newCipher(secret, s.salt)
	return s, err
}

func newCipher(secret, salt []byte) (cipher.AEAD, error) {
	return keytext.Cipher(secret, salt, "holdfast payload")
}

// seal appends the encrypted form of plain.
func (s *sealer) seal(to, plain, vouched []byte) []byte {
	return s.gcm.Seal(append(to, s.salt...), nil, plain, vouched)
}

// opener decrypts with one key. Deriving a cipher costs more than decrypting a small body, so it keeps those of recent salts.
type opener struct {
	secret func() []byte // out of reach of fmt
	recent [16]atomic.Pointer[sealer]
}

func (o *opener) open(sealed, vouched []byte) ([]byte, error) {
	if len(sealed) < sealOverhead {
		return nil, io.ErrUnexpectedEOF
	}
	salt := sealed[:saltBytes]
	slot := &o.recent[int(salt[0])%len(o.recent)]
	s := slot.Load()
	if s == nil || !bytes.Equal(s.salt, salt) {
		gcm, err := newCipher(o.secret(), salt)
		if err != nil {
			return nil, err
		}
		s = &sealer{salt: bytes.Clone(salt), gcm: gcm}
		slot.Store(s)
	}
	return s.gcm.Open(nil, nil, sealed[saltBytes:], vouched)
}

// vouched is what a body is authenticated with: the event's names, and all that says how to read the body.
func vouched(m *transport.Message, frame packing.Frame, done steps) []byte {
	data := frame.Append(make([]byte, 0, 160))
	for _, field := range [...]string{m.Topic, m.ID, m.Headers[packing.VersionHeader], string(done.compression), done.keyID} {
		data = append(binary.AppendUvarint(data, uint64(len(field))), field...)
	}
	return data
}
