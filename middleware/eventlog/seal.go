package eventlog

import (
	"bytes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast/internal/core/keytext"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/transport"
)

// A sealed original is a stored format: a version byte, a check of the key, a salt, and then the nonce,
// ciphertext and tag of AES-256-GCM.
//
// Each original has a cipher key of its own, derived with the salt. One key with random nonces is safe for
// only 2³² messages, which a busy bus reaches in days. The check tells a wrong key from a changed record.
const (
	sealVersion = 1
	checkEnd    = 1 + 8
	saltEnd     = checkEnd + 16
)

func (k Key) check() ([]byte, error) {
	return hkdf.Key(sha256.New, k.secret(), nil, "holdfast eventlog check", checkEnd-1)
}

func (k Key) cipher(salt []byte) (cipher.AEAD, error) {
	return keytext.Cipher(k.secret(), salt, "holdfast eventlog original")
}

// seal returns r with m as its original.
func (k Key) seal(r Record, m *transport.Message) (Record, error) {
	salt := make([]byte, saltEnd-checkEnd)
	_, _ = rand.Read(salt) // it never fails
	check, err := k.check()
	if err != nil {
		return r, err
	}
	gcm, err := k.cipher(salt)
	if err != nil {
		return r, err
	}
	r.KeyID = k.id
	r.Sealed = gcm.Seal(slices.Concat([]byte{sealVersion}, check, salt), nil, record.Append(nil, m), vouched(r))
	return r, nil
}

// open returns the original of r, whose KeyID is k's.
func (k Key) open(r Record) (*transport.Message, error) {
	if len(r.Sealed) < saltEnd || r.Sealed[0] != sealVersion {
		return nil, fmt.Errorf("%w: the original in record %d is cut short, or in a newer format", ErrChanged, r.Seq)
	}
	check, err := k.check()
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(check, r.Sealed[1:checkEnd]) {
		return nil, fmt.Errorf("%w: record %d was encrypted with another key of the ID %q", ErrWrongKey, r.Seq, k.id)
	}
	gcm, err := k.cipher(r.Sealed[checkEnd:saltEnd])
	if err != nil {
		return nil, err
	}
	plain, err := gcm.Open(nil, nil, r.Sealed[saltEnd:], vouched(r))
	if err != nil {
		return nil, fmt.Errorf("%w: record %d is not as it was written", ErrChanged, r.Seq)
	}
	m, err := record.Parse(plain)
	if err != nil {
		return nil, fmt.Errorf("eventlog: the original in record %d: %w", r.Seq, err)
	}
	return m, nil
}

// vouched is what an original is authenticated with, so that the event sent is the one that the operator
// read. It leaves out Seq, Time and Took, which a store may assign or round.
func vouched(r Record) (data []byte) {
	fields := []string{
		r.KeyID, r.ID, r.Topic, r.Key, r.Source, r.CorrelationID, r.CausationID, r.ContentType, r.Body,
		strconv.Itoa(r.BodyBytes), string(r.Outcome), r.Error, r.Service, r.Group, strconv.Itoa(r.Attempt),
	}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		fields = append(fields, name, r.Headers[name])
	}
	for _, field := range fields {
		data = append(binary.AppendUvarint(data, uint64(len(field))), field...)
	}
	return data
}
