package sagas

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/middleware"
)

// State is how a saga's state is stored: as the JSON of a type, with a version.
type State struct {
	Type     reflect.Type
	Version  int
	Upgrades []Upgrade
}

// Upgrade turns the state of one version into that of the next.
type Upgrade struct {
	From     int
	Old, New reflect.Type
	Apply    func(old []byte) ([]byte, error)
}

func (s State) upgrade(from int) *Upgrade {
	if i := slices.IndexFunc(s.Upgrades, func(u Upgrade) bool { return u.From == from }); i >= 0 {
		return &s.Upgrades[i]
	}
	return nil
}

func (s State) validate() error {
	if s.Version < 1 || s.Version > 1_000_000 {
		return fmt.Errorf("the state's version is %d; it must be from 1 to a million", s.Version)
	}
	for i, u := range s.Upgrades {
		wanted := s.Type
		if next := s.upgrade(u.From + 1); next != nil {
			wanted = next.Old
		} else if u.From+1 < s.Version {
			return fmt.Errorf("there is an upgrade from version %d of the state, but none from version %d", u.From, u.From+1)
		}
		switch {
		case u.Apply == nil:
			return errors.New("an upgrade of the state has no function")
		case u.From < 1 || u.From >= s.Version:
			return fmt.Errorf("an upgrade is from version %d; it must be from 1 or later, and before the state's version %d", u.From, s.Version)
		case s.upgrade(u.From) != &s.Upgrades[i]:
			return fmt.Errorf("two upgrades are from version %d of the state", u.From)
		case u.New != wanted:
			return fmt.Errorf("the upgrade from version %d gives a %v, but version %d of the state is a %v", u.From, u.New, u.From+1, wanted)
		}
	}
	return checkStored(s.Type, map[reflect.Type]bool{})
}

func encodesItself(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// checkStored refuses a type of which JSON would drop a part without a word, or that it could not read back.
func checkStored(t reflect.Type, seen map[reflect.Type]bool) error {
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for field := range t.Fields() {
			if field.Anonymous && encodesItself(field.Type) {
				return fmt.Errorf("%v embeds %v, whose encoding would leave out the other fields; give that field a name", t, field.Type)
			}
		}
	}
	if seen[t] || encodesItself(t) {
		return nil
	}
	switch seen[t] = true; t.Kind() {
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("the state has the interface %v, which JSON cannot read back; use a concrete type", t)
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkStored(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Tag.Get("json") == "-" || field.Name == "_" {
				continue
			}
			if !field.IsExported() && !field.Anonymous {
				return fmt.Errorf("the field %s of %v is not exported, so it would be lost between steps; export it, or tag it `json:\"-\"`", field.Name, t)
			}
			if err := checkStored(field.Type, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// errNewer is the error of state that a later deploy wrote.
var errNewer = errors.New("a newer deploy has written the state")

func (s State) knows(version int) error {
	if version > s.Version {
		return fmt.Errorf("%w: it has version %d, and this program reads up to version %d", errNewer, version, s.Version)
	}
	return nil
}

// Read decodes an instance's state, of any version that has an upgrade, into a pointer to the state's type.
func (s State) Read(version int, stored []byte, into any) (err error) {
	if len(stored) == 0 { // no step has run
		return nil
	}
	if err := s.knows(version); err != nil {
		return err
	}
	for ; version < s.Version; version++ {
		u := s.upgrade(version)
		if u == nil {
			return middleware.Permanent(fmt.Errorf("the state cannot be read: no upgrade leads from its version %d to version %d; add one and replay", version, s.Version))
		}
		if stored, err = u.Apply(stored); err != nil {
			return fmt.Errorf("upgrade the state from version %d: %w", version, err)
		}
	}
	return Decode(stored, into)
}

// Decode refuses a field that the type lacks, since writing the state back would lose it. That error is not permanent:
// in a rolling deploy, a retry may reach a replica that has the field.
func Decode(stored []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(into); {
	case err == nil:
		return nil
	case strings.HasPrefix(err.Error(), "json: unknown field"):
		return fmt.Errorf("the state cannot be read: %w; give a changed state a new version, with an upgrade", err)
	default:
		return middleware.Permanent(fmt.Errorf("the state cannot be read: %w", err))
	}
}
