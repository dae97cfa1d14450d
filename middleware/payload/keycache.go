package payload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/keytext"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// An answer is asked for again after refreshEvery, and one caller waits refreshPatience for that. While it fails it
	// is tried each retryEvery, and the old answer serves until it is maxStale old.
	refreshEvery    = time.Minute
	retryEvery      = 10 * time.Second
	refreshPatience = time.Second
	maxStale        = time.Hour

	maxCached = 10_000
)

// keyCache spares the Keys a call for each event, and rides out their outages.
type keyCache struct {
	sealers cache[*sealer] // by topic
	openers cache[*opener] // by ID
}

func newKeyCache(keys Keys, timeout time.Duration) *keyCache {
	k := &keyCache{}
	k.sealers.timeout, k.openers.timeout = timeout, timeout
	k.sealers.fetch = func(ctx context.Context, topic string) (*sealer, error) {
		id, secret, err := keys.Current(ctx, topic)
		switch {
		case err != nil:
			return nil, failure("get the current key", err)
		case !isKeyID(id): // it is not quoted, in case it is the secret
			return nil, fmt.Errorf("the current key's ID must be 1 to %d visible ASCII characters, with no comma", maxKeyID)
		case len(secret) != keytext.SecretBytes:
			return nil, wrongSize(id, secret)
		}
		return newSealer(id, secret)
	}
	k.openers.fetch = func(ctx context.Context, id string) (*opener, error) {
		secret, err := keys.Find(ctx, id)
		switch {
		case err != nil:
			return nil, failure(fmt.Sprintf("find the key %.100q", id), err)
		case len(secret) != keytext.SecretBytes:
			return nil, wrongSize(id, secret)
		}
		secret = bytes.Clone(secret)
		return &opener{secret: func() []byte { return secret }}, nil
	}
	return k
}

func wrongSize(id string, secret []byte) error {
	return fmt.Errorf("the secret of the key %.100q has %d bytes; it must have %d", id, len(secret), keytext.SecretBytes)
}

// cache remembers answers by name.
type cache[V any] struct {
	fetch   func(ctx context.Context, name string) (V, error)
	timeout time.Duration

	mu      sync.Mutex
	entries map[string]*entry[V]
}

type entry[V any] struct {
	asking *semaphore.Weighted // held while the service is being asked

	value        V
	fetched, due time.Time // when it was last answered, and is to be asked for again
}

func (e *entry[V]) usable(now time.Time) bool {
	return !e.fetched.IsZero() && now.Sub(e.fetched) < maxStale
}

func (c *cache[V]) get(ctx context.Context, name string) (V, error) {
	now := time.Now()
	c.mu.Lock()
	e := c.entryOf(name)
	old, usable, due := e.value, e.usable(now), !now.Before(e.due)
	if due {
		e.due = now.Add(retryEvery) // so that other callers go on with the old answer
	}
	c.mu.Unlock()
	switch {
	case !usable:
		return c.await(ctx, name, e)
	case due && e.asking.TryAcquire(1):
		return c.refresh(ctx, name, e, old)
	}
	return old, nil
}

// refresh lets a slow service answer after the caller has gone on. Its goroutine ends within the timeout.
func (c *cache[V]) refresh(ctx context.Context, name string, e *entry[V], old V) (V, error) {
	var v V
	err, done := transport.ErrUnavailable, make(chan struct{})
	go func() {
		defer close(done)
		defer e.asking.Release(1)
		_ = guard.Call(func() { v, err = c.ask(context.WithoutCancel(ctx), name, e) }) // a caller meets the panic once old is too old
	}()
	patience, cancel := context.WithTimeout(ctx, refreshPatience)
	defer cancel()
	if pace.Wait(patience, done) && !errors.Is(err, transport.ErrUnavailable) {
		return v, err
	}
	return old, nil
}

func (c *cache[V]) entryOf(name string) *entry[V] {
	e := c.entries[name]
	if e != nil {
		return e
	}
	if c.entries == nil {
		c.entries = map[string]*entry[V]{}
	}
	for other := range c.entries { // in no particular order
		if len(c.entries) < maxCached {
			break
		}
		delete(c.entries, other)
	}
	e = &entry[V]{asking: semaphore.NewWeighted(1)}
	c.entries[name] = e
	return e
}

// await gets an answer that the caller cannot do without.
func (c *cache[V]) await(ctx context.Context, name string, e *entry[V]) (v V, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if err := e.asking.Acquire(ctx, 1); err != nil {
		return v, failure("wait for the key", err)
	}
	defer e.asking.Release(1)
	c.mu.Lock()
	v, usable := e.value, e.usable(time.Now())
	c.mu.Unlock()
	if usable {
		return v, nil
	}
	return c.ask(ctx, name, e)
}

func (c *cache[V]) ask(ctx context.Context, name string, e *entry[V]) (V, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	v, err := c.fetch(ctx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch now := time.Now(); {
	case err == nil:
		e.value, e.fetched, e.due = v, now, now.Add(refreshEvery)
	case !errors.Is(err, transport.ErrUnavailable): // the key has been withdrawn, or never was
		e.fetched = time.Time{}
		delete(c.entries, name)
	}
	return v, err
}
