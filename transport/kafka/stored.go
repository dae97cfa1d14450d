package kafka

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// These headers add to the records of the topic of groups what the first release passes over. Their values are JSON.
// They are a stored format.
const (
	termsHeader    = cloudevent.OwnPrefix + "terms"    // on a binding
	standingHeader = cloudevent.OwnPrefix + "standing" // on the record of a group's order
)

// terms is what a group knows of a pattern besides its start. One that was unbound keeps its record, with an empty
// value, which the first release takes for a tombstone and compaction does not.
type terms struct {
	Sole     string    `json:"sole,omitempty"`     // the one Kafka topic that can have its events, by the services' settings
	Existing bool      `json:"existing,omitempty"` // that one is in [Config.Existing]
	Since    time.Time `json:"since"`              // when it was bound or unbound
	Old      bool      `json:"old,omitempty"`      // the first release bound it, and told none of this

	// Until is where its Kafka topics ended when it was last unbound, and Began is the start that it had then. They are
	// nil if it never was.
	Began ends `json:"began,omitzero"`
	Until ends `json:"until,omitzero"`
}

// standing is what a group has besides its order.
type standing struct {
	ID string `json:"id,omitempty"` // of its consumer group, if it is from [Config.GroupIDs]

	// Inherited says that its consumer group had offsets before its first Subscribe. That one is never deleted.
	Inherited bool `json:"inherited,omitempty"`

	// A group has one of these while it is being renamed, and then takes no member.
	LeavingFor string `json:"leavingFor,omitempty"`
	Arriving   bool   `json:"arriving,omitempty"`

	Formerly string `json:"formerly,omitempty"`
}

// storedGroup is what the topic of groups says of one. It is not changed once others can see it.
type storedGroup struct {
	name     string
	bindings bindings
	terms    map[string]terms // for each pattern that is bound, or was unbound
	head     record           // that of its order; of several, the first since a tombstone
	order    order
	standing
	paused    bool
	mentioned bool      // there is a record for some pattern, if only a tombstone
	readOnly  bool      // it is known only by its commits
	asOf      time.Time // it has all that was stored by then
}

func newGroup(name string) *storedGroup {
	return &storedGroup{name: name, bindings: bindings{}, terms: map[string]terms{}}
}

// note applies one of the group's records.
func (g *storedGroup) note(t *Transport, r record) {
	pattern, isBinding := strings.CutPrefix(string(r.key), g.name+" ")
	switch {
	case isBinding:
		g.mentioned = true
		g.bindings.note(t, g.name, r)
		var told terms
		if json.Unmarshal([]byte(r.header(termsHeader)), &told) != nil {
			told = terms{Since: r.time, Old: true}
		}
		if g.terms[pattern] = told; len(r.value) == 0 && told.Until == nil {
			delete(g.terms, pattern)
		}
	case len(g.head.value) == 0 || len(r.value) == 0:
		g.head, g.order, g.standing = r, order{}, standing{}
		_ = json.Unmarshal(r.value, &g.order) // Subscribe refuses one that is unreadable
		_ = json.Unmarshal([]byte(r.header(standingHeader)), &g.standing)
	}
}

func (g *storedGroup) exists() bool { return len(g.terms) > 0 || g.renaming() }

func (g *storedGroup) renaming() bool { return g.LeavingFor != "" || g.Arriving }

func (g *storedGroup) id(n names) string { return cmp.Or(g.ID, n.usualGroupID(g.name)) }

func (g *storedGroup) bound(pattern string) bool {
	_, ok := g.bindings[pattern]
	return ok
}

// unboundByAge returns the patterns that were unbound, the oldest first.
func (g *storedGroup) unboundByAge() []string {
	all := slices.SortedFunc(maps.Keys(g.terms), func(a, b string) int { return g.terms[a].Since.Compare(g.terms[b].Since) })
	return slices.DeleteFunc(all, g.bound)
}

// unwanted reports whether a topic matches a pattern that was unbound, and none that is bound.
func (g *storedGroup) unwanted(topic string) bool {
	found := false
	for pattern := range g.terms {
		if transport.Match(pattern, topic) {
			if found = true; g.bound(pattern) {
				return false
			}
		}
	}
	return found
}

// covers reports whether a Kafka topic may have the events of a bound pattern. The operator may lack the services'
// Families, so a topic that the binding names counts whatever its name.
func (g *storedGroup) covers(n names, pattern, topic string) bool {
	e, told := g.bindings[pattern], g.terms[pattern]
	if _, listed := e[topic]; listed || topic == told.Sole {
		return true
	}
	if h, _ := n.home(pattern); isLiteral(pattern) && h.name == told.Sole {
		return h.real == topic
	}
	settled := told.Sole != "" || len(e) > 0 && (isLiteral(pattern) || g.order.Topic != "") // it has only the one topic
	return !settled && n.holds(topic, pattern)
}

// starts returns the ends of those bindings that read a Kafka topic.
func (g *storedGroup) starts(n names, topic string) (all []ends) {
	for pattern, e := range g.bindings {
		if g.covers(n, pattern, topic) {
			all = append(all, e)
		}
	}
	return all
}

// start is where a member begins in a partition for which the group has committed nothing.
func (g *storedGroup) start(n names, p partition) position {
	var starts []ends
	for pattern, told := range g.terms {
		if !n.holds(p.topic, pattern) {
			continue
		}
		if g.bound(pattern) {
			starts = append(starts, g.bindings[pattern])
		}
		if told.Until != nil {
			starts = append(starts, told.Began)
		}
	}
	return position{earliest(starts, p), noEpoch}
}

// bindingRecord stores a pattern as g has it.
func (g *storedGroup) bindingRecord(pattern string) record {
	r := record{key: []byte(g.name + " " + pattern), value: []byte{}}
	if g.bound(pattern) {
		r.value = asJSON(g.bindings[pattern])
	}
	r.add(termsHeader, string(asJSON(g.terms[pattern])))
	return r
}

func orderRecord(group string, o order, more standing) record {
	r := record{key: []byte(group), value: asJSON(o)}
	if more != (standing{}) {
		r.add(standingHeader, string(asJSON(more)))
	}
	return r
}

// headRecords replace the stored order and standing with g's.
func (g *storedGroup) headRecords() []record {
	return []record{{key: []byte(g.name)}, orderRecord(g.name, g.order, g.standing)}
}

func asJSON(v any) []byte {
	data, _ := json.Marshal(v) // strings, numbers and present times always encode
	return data
}

// storeAll writes to the topic of groups. Records of one key that are next to each other are stored together.
func (s *session) storeAll(ctx context.Context, records ...record) error {
	all, errs := make([]*outgoing, len(records)), make([]error, len(records))
	for i, r := range records {
		all[i] = &outgoing{encoded: r.encode(), to: s.t.bindingsTopic(), outcome: &errs[i]}
	}
	s.send(ctx, all)
	return cmp.Or(errs...)
}

// group reads a group for one of its members, as it was at some time after since.
func (s *session) group(ctx context.Context, name string, since time.Time) (*storedGroup, error) {
	records, err := s.groupRecordsSince(ctx, name, since)
	g := newGroup(name)
	for _, r := range records {
		g.note(s.t, r)
	}
	g.asOf = since
	return g, err
}

// catalog is the topic of groups, as an operator reads it.
type catalog struct {
	groups map[string]*storedGroup
	fences map[string][]fence // by Kafka topic
}

func (c catalog) group(name string) *storedGroup {
	if c.groups[name] == nil {
		c.groups[name] = newGroup(name)
	}
	return c.groups[name]
}

// readCatalog creates nothing. It keeps only the given groups, or all if there are none.
func (s *session) readCatalog(ctx context.Context, only ...string) (catalog, error) {
	c, topic := catalog{map[string]*storedGroup{}, map[string][]fence{}}, s.t.names.bindings()
	if exists, err := s.exists(ctx, topic); err != nil || !exists {
		return c, err
	}
	wanted := func(name string) bool { return name != "" && (only == nil || slices.Contains(only, name)) }
	return c, s.scan(ctx, topic, func(r record) {
		name, _, _ := bytes.Cut(r.key, []byte(" "))
		if group, paused, ok := r.pause(); ok && wanted(group) {
			c.group(group).paused = paused
		} else if grown, fences, ok := r.fences(); ok {
			c.fences[grown] = fences
		} else if wanted(string(name)) {
			c.group(string(name)).note(s.t, r)
		}
	})
}

// findGroup does not ask the coordinator, which forgets a group that has been without members for a week.
func (s *session) findGroup(ctx context.Context, name string) (*storedGroup, error) {
	c, err := s.readCatalog(ctx, name)
	if err == nil && !c.group(name).exists() {
		err = event.NoGroup(name)
	}
	return c.group(name), err
}
