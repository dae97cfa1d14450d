package payload

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/core/keytext"
)

// Keys is where encryption keys come from: a [Keyring], or a key service of your own. A secret is 32 random
// bytes. An ID travels with each event, and is up to 1,024 visible ASCII characters other than a comma, so it
// can be a wrapped data key.
//
// The methods are called concurrently, and must return when ctx ends. A [Packer] asks again after a minute.
// If the service is down it continues with the last answer for up to an hour.
//
// An error counts as an outage, which does not use an attempt, unless it wraps [ErrUnknownKey] or
// transport.ErrPermanent.
type Keys interface {
	// Current returns the key that encrypts the new events of topic.
	Current(ctx context.Context, topic string) (id string, secret []byte, err error)

	// Find returns the secret that has this ID, or [ErrUnknownKey]. The ID comes from an event, which anyone who can publish
	// may have written.
	Find(ctx context.Context, id string) (secret []byte, err error)
}

const maxKeyID = 1024

func isKeyID(id string) bool {
	return id != "" && len(id) <= maxKeyID && !strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' })
}

// Keyring is a fixed list of keys. The first encrypts, and all of them decrypt. Printing one never shows a secret.
type Keyring struct{ keys []keytext.Key }

// ParseKeys reads up to 100 keys of the form "id:base64", from the text of an environment variable or a file. Commas or
// line ends separate them, and "#" starts a comment. Make a secret with `openssl rand -base64 32`.
func ParseKeys(text string) (Keyring, error) {
	keys, err := keytext.Parse(text)
	if err != nil {
		return Keyring{}, fmt.Errorf("payload: %w", err)
	}
	return Keyring{keys}, nil
}

// Current implements [Keys].
func (r Keyring) Current(context.Context, string) (id string, secret []byte, err error) {
	if len(r.keys) == 0 {
		return "", nil, ErrUnknownKey
	}
	return r.keys[0].ID, bytes.Clone(r.keys[0].Secret()), nil
}

// Find implements [Keys].
func (r Keyring) Find(_ context.Context, id string) (secret []byte, err error) {
	for _, k := range r.keys {
		if k.ID == id {
			return bytes.Clone(k.Secret()), nil
		}
	}
	return nil, ErrUnknownKey
}
