// Package keytext reads encryption keys as people write them, and makes ciphers of them. Its errors never quote a secret.
package keytext

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// SecretBytes is the size of a key's secret.
const SecretBytes = 32

const maxKeys, maxText = 100, 64 << 10

// An ID is too short to be a secret that was put in its place, so errors may quote it.
var validID = regexp.MustCompile(`^[A-Za-z0-9._-]{1,32}$`)

// Key is a secret with its ID.
type Key struct {
	ID     string
	Secret func() []byte // out of reach of fmt and of encoders, wherever the key is nested
}

// New returns a key with a copy of secret.
func New(id string, secret []byte) (Key, error) {
	if !validID.MatchString(id) {
		return Key{}, errors.New(`a key's ID must be 1 to 32 of A-Z, a-z, 0-9, ".", "-" and "_"`)
	}
	if len(secret) != SecretBytes {
		return Key{}, fmt.Errorf("the secret of key %q is %d bytes; it must be %d, as from `openssl rand -base64 32`", id, len(secret), SecretBytes)
	}
	secret = bytes.Clone(secret)
	return Key{ID: id, Secret: func() []byte { return secret }}, nil
}

// Parse reads one or more keys of the form "id:base64". Commas or line ends separate them, and "#" starts a comment.
func Parse(text string) (keys []Key, err error) {
	if len(text) > maxText {
		return nil, fmt.Errorf("the keys are %d bytes of text; the limit is %d", len(text), maxText)
	}
	if strings.Contains(text, "\x00") {
		return nil, errors.New("the keys are binary or UTF-16; save them as UTF-8 text")
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line, _, _ = strings.Cut(line, "#")
		for item := range strings.SplitSeq(line, ",") {
			if item = bare(item); item == "" {
				continue
			}
			k, err := parseKey(item)
			if err != nil {
				return nil, fmt.Errorf("key %d: %w", len(keys)+1, err)
			}
			keys = append(keys, k)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New(`there is no key; write one as "id:base64"`)
	}
	return keys, Check(keys)
}

// bare removes what editors and environment files leave around a value.
func bare(s string) string { return strings.Trim(s, " \t\u00a0\ufeff\"'") }

func parseKey(item string) (Key, error) {
	id, encoded, _ := strings.Cut(item, ":")
	if encoded == "" || strings.Contains(encoded, ":") {
		return Key{}, errors.New(`it must have the form "id:base64", with a comma or a line end before the next`)
	}
	encoded = strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(bare(encoded), "="))
	secret, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil {
		return Key{}, errors.New("what follows the colon is not base64")
	}
	return New(bare(id), secret)
}

// Check refuses too many keys, an empty one, and two of one ID.
func Check(keys []Key) error {
	if len(keys) > maxKeys {
		return fmt.Errorf("there are %d keys; the limit is %d", len(keys), maxKeys)
	}
	for i, k := range keys {
		if k.Secret == nil {
			return fmt.Errorf("key %d is empty; make it with NewKey or ParseKeys", i+1)
		}
		if slices.ContainsFunc(keys[:i], func(other Key) bool { return other.ID == k.ID }) {
			return fmt.Errorf("two keys have the ID %q", k.ID)
		}
	}
	return nil
}
