package eventlog

import (
	"fmt"

	"github.com/holdfast/holdfast/internal/core/keytext"
)

// Key encrypts and decrypts originals. Printing one never shows its secret.
type Key struct {
	id     string
	secret func() []byte // out of reach of fmt and of encoders, wherever the key is nested
}

// NewKey makes a key of 32 random bytes. Its ID is up to 32 ASCII letters, digits, dots, dashes and
// underscores, and is stored with each original.
func NewKey(id string, secret []byte) (Key, error) {
	k, err := keytext.New(id, secret)
	if err != nil {
		return Key{}, fmt.Errorf("eventlog: %w", err)
	}
	return Key{k.ID, k.Secret}, nil
}

// String returns the key's ID.
func (k Key) String() string { return k.id }

// ParseKeys reads one or more keys of the form "id:base64", from the text of an environment variable or a
// file. Commas or line ends separate them, and "#" starts a comment. Its errors never quote a secret.
func ParseKeys(text string) (keys []Key, err error) {
	parsed, err := keytext.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("eventlog: %w", err)
	}
	for _, k := range parsed {
		keys = append(keys, Key{k.ID, k.Secret})
	}
	return keys, nil
}

func checkKeys(keys []Key) error {
	all := make([]keytext.Key, len(keys))
	for i, k := range keys {
		all[i] = keytext.Key{ID: k.id, Secret: k.secret}
	}
	return keytext.Check(all)
}
