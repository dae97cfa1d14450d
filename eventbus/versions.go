package eventbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/packing"
)

// Upgrader reads the events of an older schema as a T. [Upgrade] makes one.
type Upgrader[T any] struct {
	readers []olderReader[T] // the last is for the version that it was made from
	err     error
}

// olderReader reads one older version.
type olderReader[T any] struct {
	schema Schema
	read   func(ctx context.Context, m *Message) (T, error)
}

// Upgrade returns the step from an older declaration of a topic to the next type, for
// [Topic.WithSchemaVersion]. An old event is decoded and validated by the rules of from, and then given to f.
// If from has upgrades of its own, they come first.
//
// An error from f sends the event to dead letters.
func Upgrade[Old, New any](from Topic[Old], f func(Old) (New, error)) Upgrader[New] {
	own := from.Schema()
	if own.Older = nil; f == nil {
		return Upgrader[New]{err: fmt.Errorf("the upgrade from version %d has no function", own.Version)}
	}
	u := Upgrader[New]{err: own.Err}
	read := func(ctx context.Context, m *Message) (v New, err error) {
		old, err := from.read(ctx, m)
		if err != nil {
			return v, err
		}
		if v, err = f(old); err != nil {
			err = fmt.Errorf("upgrade from schema version %d: %w", own.Version, err)
		}
		return v, err
	}
	for _, older := range from.versions.all() {
		u.readers = append(u.readers, olderReader[New]{older.schema, read})
	}
	u.readers = append(u.readers, olderReader[New]{own, read})
	return u
}

// WithSchemaVersion returns the topic with T as that version of its schema. A topic that declares none has version 1,
// as has an event that names none. This has nothing to do with [Topic.WithVersion], which numbers an entity's changes.
//
// A handler only ever gets a T. An older event is upgraded, or goes to dead letters if no upgrade leads from its version.
// A newer event waits for a member of the group that can read it, up to [Subscription.UnmatchedWait].
func (t Topic[T]) WithSchemaVersion(version int, upgrades ...Upgrader[T]) Topic[T] {
	t.versions = &versions[T]{current: version}
	t.versions.err = t.versions.add(t.name, upgrades)
	return t
}

// versions are the schemas that a topic reads. A nil one has version 1 alone.
type versions[T any] struct {
	current int
	older   []olderReader[T] // oldest first
	err     error
}

func (vs *versions[T]) add(topic string, upgrades []Upgrader[T]) error {
	if vs.current < 1 || vs.current > math.MaxInt32 {
		return fmt.Errorf("the schema version is %d; it must be from 1 to %d", vs.current, math.MaxInt32)
	}
	for _, u := range upgrades {
		if u.err != nil || len(u.readers) == 0 {
			return cmp.Or(u.err, errors.New("an Upgrader is empty; make it with Upgrade"))
		}
		switch direct := u.readers[len(u.readers)-1]; {
		case direct.schema.Topic != topic:
			return fmt.Errorf("an upgrade is from another topic, %s", direct.schema.Topic)
		case direct.schema.Version >= vs.current:
			return fmt.Errorf("an upgrade is from version %d, which is not older than version %d", direct.schema.Version, vs.current)
		case vs.find(direct.schema.Version) != nil:
			return fmt.Errorf("two upgrades are from version %d; each older topic needs its own WithSchemaVersion", direct.schema.Version)
		default:
			vs.older = append(vs.older, direct)
		}
	}
	for _, u := range upgrades { // a direct upgrade goes before a chain of them
		for _, r := range u.readers {
			if vs.find(r.schema.Version) == nil {
				vs.older = append(vs.older, r)
			}
		}
	}
	slices.SortFunc(vs.older, func(a, b olderReader[T]) int { return cmp.Compare(a.schema.Version, b.schema.Version) })
	return nil
}

func (vs *versions[T]) number() int {
	if vs == nil {
		return 1
	}
	return vs.current
}

func (vs *versions[T]) all() []olderReader[T] {
	if vs == nil {
		return nil
	}
	return vs.older
}

func (vs *versions[T]) find(version int) *olderReader[T] {
	if i := slices.IndexFunc(vs.all(), func(r olderReader[T]) bool { return r.schema.Version == version }); i >= 0 {
		return &vs.older[i]
	}
	return nil
}

// readOther reads an event whose version is not the current one.
func (vs *versions[T]) readOther(ctx context.Context, m *Message, version int) (v T, err error) {
	if older := vs.find(version); older != nil {
		return older.read(ctx, m)
	}
	if version > vs.number() {
		return v, &newerError{version, vs.number()}
	}
	return v, fmt.Errorf("the event has schema version %d, and no upgrade leads from that to version %d; add one and replay", version, vs.number())
}

// newerError is an event that a later deploy wrote.
type newerError struct{ version, known int }

func (e *newerError) Error() string {
	return fmt.Sprintf("the event has schema version %d, and this program reads up to version %d", e.version, e.known)
}

func schemaVersion(m *Message) (int, error) {
	text, named := m.Headers[packing.VersionHeader]
	if !named {
		return 1, nil
	}
	version, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil || version < 1 {
		return 0, fmt.Errorf("the header %s is %.40q; it must be a whole number from 1", packing.VersionHeader, text)
	}
	return int(version), nil
}

// versionPatterns tell a group's other members which later versions the routes read.
func versionPatterns(routes []Route) (patterns []string) {
	for _, r := range routes {
		s := r.Schema()
		for _, read := range append(slices.Clip(s.Older), s) {
			if read.Version > 1 {
				patterns = append(patterns, consume.Versioned(r.Topic, read.Version))
			}
		}
	}
	return patterns
}
