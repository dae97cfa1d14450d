package payload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Config says what to do to the bodies that a program publishes. Whatever it says, a [Packer] decompresses
// what others have compressed, and uses its Keys and Store to read. The zero value changes no body.
type Config struct {
	// Compression is off when unset. It applies to a body of more than CompressAbove bytes, if that makes it smaller.
	// Unset, CompressAbove is 1 KiB.
	Compression   Compression
	CompressAbove int

	// Keys, if set, encrypt every body except those of the Unencrypted topics or patterns. A typed topic that requires
	// encryption, and an event that came encrypted and is published again, are encrypted in any case.
	Keys        Keys
	Unencrypted []string

	// Store, if set, takes a body that still has more than StoreAbove bytes. The event then carries a reference.
	// Unset, StoreAbove is 256 KiB, which every broker and the outbox take by default.
	Store      Store
	StoreAbove int

	// Skip are topics or patterns whose bodies are left as they are, for readers that are not Holdfast or have no Packer yet.
	Skip []string

	// MaxBytes is the largest body that is packed or unpacked, up to 1 GiB. Unset is 256 MiB.
	MaxBytes int

	// Timeout bounds each call to the Keys, and each transfer to or from the Store. Unset is 2 minutes.
	Timeout time.Duration
}

const (
	maxMaxBytes = 1 << 30
	maxPatterns = 1000
)

// complete checks c, and fills in its defaults.
func (c Config) complete() (Config, error) {
	ring, isRing := c.Keys.(Keyring)
	switch {
	case c.Compression != "" && !c.Compression.known():
		return c, fmt.Errorf("the Compression is %.40q; it must be %q or %q", c.Compression, Zstd, Gzip)
	case c.CompressAbove != 0 && c.Compression == "":
		return c, errors.New("the setting CompressAbove needs a Compression")
	case c.StoreAbove != 0 && c.Store == nil:
		return c, errors.New("the setting StoreAbove needs a Store")
	case c.CompressAbove < 0 || c.StoreAbove < 0 || c.Timeout < 0:
		return c, fmt.Errorf("the settings CompressAbove, StoreAbove and Timeout are %d, %d and %v; none can be negative", c.CompressAbove, c.StoreAbove, c.Timeout)
	case c.MaxBytes < 0 || c.MaxBytes > maxMaxBytes:
		return c, fmt.Errorf("the setting MaxBytes is %d; it must be from 1 to %d", c.MaxBytes, maxMaxBytes)
	case isRing && len(ring.keys) == 0:
		return c, errors.New("the Keyring is empty; make it with ParseKeys")
	}
	c.CompressAbove, c.StoreAbove = cmp.Or(c.CompressAbove, 1<<10), cmp.Or(c.StoreAbove, 256<<10)
	c.MaxBytes, c.Timeout = cmp.Or(c.MaxBytes, 256<<20), cmp.Or(c.Timeout, 2*time.Minute)
	c.Unencrypted, c.Skip = slices.Clone(c.Unencrypted), slices.Clone(c.Skip)
	return c, cmp.Or(checkPatterns("Unencrypted", c.Unencrypted), checkPatterns("Skip", c.Skip))
}

func checkPatterns(setting string, patterns []string) error {
	if len(patterns) > maxPatterns {
		return fmt.Errorf("the setting %s has %d patterns; the limit is %d", setting, len(patterns), maxPatterns)
	}
	for _, p := range patterns {
		if err := transport.ValidatePattern(p); err != nil {
			return fmt.Errorf("the setting %s: %w", setting, err)
		}
	}
	return nil
}
