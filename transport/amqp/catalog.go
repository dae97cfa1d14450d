package amqp

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/driver/handles"
	"github.com/holdfast/holdfast/transport"
)

const (
	catalogType = "holdfast.registry.v1"

	// maxCatalog bounds the JSON of one message of the registry.
	maxCatalog = 64 << 20

	// maxUnbound is how many of its unbound patterns a group remembers.
	maxUnbound = 1000
)

// catalog is what a namespace's registry says, or one message of it. AMQP can list neither queues nor bindings, so
// members write theirs down. Messages merge in any order, and merging one twice does no harm. This is a stored format.
type catalog struct {
	Groups  map[string]*record `json:"groups,omitempty"`
	Members map[string]member  `json:"members,omitempty"` // by memberKey
	Left    []string           `json:"left,omitempty"`    // members that have closed
}

// member is a running consumer.
type member struct {
	Group   string   `json:"group"`
	Alive   string   `json:"alive"` // a queue that has a consumer for as long as its connection lasts
	Topics  []string `json:"topics"`
	Handles []string `json:"handles,omitempty"`
}

// memberKey is new after a reconnect. A reader puts an old record back behind a newer one, which it must not replace.
func memberKey(id, alive string) string { return id + "@" + alive }

func memberOf(key string) (id string) {
	id, _, _ = strings.Cut(key, "@")
	return id
}

func (m member) handles(topic string) bool {
	if len(m.Handles) > 0 {
		return handles.Match(m.Handles, topic)
	}
	return handles.Match(m.Topics, topic)
}

// record is what is known of one group.
type record struct {
	// Whole says that the group has been recorded since it was made, so it has no other bindings of Holdfast's.
	Whole bool `json:"whole,omitempty"`

	Topics  map[string][]route   `json:"topics,omitempty"`
	Other   []route              `json:"other,omitempty"` // the bindings that are for no one pattern
	Unbound map[string]time.Time `json:"unbound,omitempty"`

	Queue    *queueRecord `json:"queue,omitempty"`
	Forwards []forward    `json:"forwards,omitempty"`
	Change   *change      `json:"change,omitempty"`
}

// route is a [Binding]. One with no Exchange stands for the default exchange, which needs none.
type route struct {
	Exchange string            `json:"exchange"`
	Key      string            `json:"key,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	MatchAny bool              `json:"any,omitempty"`
}

func (r route) equal(o route) bool {
	return r.Exchange == o.Exchange && r.Key == o.Key && r.MatchAny == o.MatchAny && maps.Equal(r.Headers, o.Headers)
}

func hasRoute(all []route, r route) bool { return slices.ContainsFunc(all, r.equal) }

func addRoutes(to []route, more ...route) []route {
	for _, r := range more {
		if !hasRoute(to, r) {
			to = append(to, r)
		}
	}
	return to
}

// queueRecord is what it takes to declare a group's queues as its members do.
type queueRecord struct {
	At       time.Time      `json:"at"` // the latest counts
	Name     string         `json:"name,omitempty"`
	Type     QueueType      `json:"type"`
	Shared   QueueType      `json:"shared"` // the type of its dead letters' queue, and of the namespace's queues
	Existing bool           `json:"existing,omitempty"`
	Stream   string         `json:"stream,omitempty"`
	Bounded  bool           `json:"bounded,omitempty"`
	Args     map[string]any `json:"args,omitempty"`
}

// forward is the bindings that lead a group's waiting retries on from queues that it no longer has.
type forward struct {
	Group  string    `json:"group"` // its name at the time
	Queues []string  `json:"queues"`
	Until  time.Time `json:"until"`
}

func newCatalog() *catalog {
	return &catalog{Groups: map[string]*record{}, Members: map[string]member{}}
}

// group returns the record of a group, which it adds if need be.
func (c *catalog) group(name string) *record {
	if c.Groups[name] == nil {
		c.Groups[name] = newRecord()
	}
	return c.Groups[name]
}

func newRecord() *record {
	return &record{Topics: map[string][]route{}, Unbound: map[string]time.Time{}}
}

func (c *catalog) merge(more *catalog) {
	for name, r := range more.Groups {
		if r != nil {
			c.group(name).merge(r)
		}
	}
	maps.Copy(c.Members, more.Members)
	c.Left = append(c.Left, more.Left...)
}

// settle comes after the last merge.
func (c *catalog) settle() {
	for _, id := range c.Left {
		delete(c.Members, id)
	}
	c.Left = nil
}

func (r *record) merge(more *record) {
	r.Whole = r.Whole || more.Whole
	for pattern, routes := range more.Topics {
		r.Topics[pattern] = addRoutes(r.Topics[pattern], routes...)
	}
	r.Other = addRoutes(r.Other, more.Other...)
	maps.Copy(r.Unbound, more.Unbound)
	maps.DeleteFunc(r.Unbound, func(pattern string, _ time.Time) bool { _, bound := r.Topics[pattern]; return bound })
	if r.Queue == nil || more.Queue != nil && more.Queue.At.After(r.Queue.At) {
		r.Queue = more.Queue
	}
	for _, f := range more.Forwards {
		if !slices.ContainsFunc(r.Forwards, f.equal) {
			r.Forwards = append(r.Forwards, f)
		}
	}
	if r.Change == nil || more.Change != nil && more.Change.Stage > r.Change.Stage {
		r.Change = more.Change
	}
}

func (f forward) equal(o forward) bool { return f.Group == o.Group && f.Until.Equal(o.Until) }

func (r *record) patterns() []string { return slices.Sorted(maps.Keys(r.Topics)) }

// routes returns each of the group's bindings once.
func (r *record) routes() []route {
	all := slices.Clone(r.Other)
	for _, pattern := range r.patterns() {
		all = addRoutes(all, r.Topics[pattern]...)
	}
	return all
}

func (r *record) unbind(pattern string) {
	delete(r.Topics, pattern)
	if r.Unbound[pattern] = time.Now(); len(r.Unbound) > maxUnbound {
		delete(r.Unbound, slices.MinFunc(slices.Collect(maps.Keys(r.Unbound)), func(a, b string) int { return r.Unbound[a].Compare(r.Unbound[b]) }))
	}
}

// unwanted reports whether topic matches a pattern that was unbound, and none that is bound.
func (r *record) unwanted(topic string) bool {
	return match.Any(slices.Collect(maps.Keys(r.Unbound)), topic) && !match.Any(slices.Collect(maps.Keys(r.Topics)), topic)
}

// record returns what g's member knows of the group.
func (g *group) record() *record {
	r := newRecord()
	r.Queue = &queueRecord{
		At: time.Now(), Name: g.settings.Name, Type: g.settings.Type, Shared: g.cfg.QueueType,
		Existing: g.settings.Existing, Stream: g.stream, Bounded: g.settings.bounded(), Args: g.settings.args(),
	}
	for _, pattern := range g.Topics {
		if !g.isUnbound(pattern) {
			r.Topics[pattern] = nil
		}
	}
	for _, from := range g.boundSources() {
		pattern := from.serves()
		if _, subscribed := r.Topics[pattern]; subscribed {
			r.Topics[pattern] = addRoutes(r.Topics[pattern], route(from.binding))
		} else {
			r.Other = addRoutes(r.Other, route(from.binding))
		}
	}
	return r
}

// settings returns those that declare the same queue.
func (q *queueRecord) settings() Queue {
	args, _ := fromJSON(q.Args).(amqp091.Table)
	return Queue{Name: q.Name, Type: q.Type, Existing: q.Existing, Args: args}
}

// fromJSON gives a decoded value AMQP's types again. The broker takes integers of any width as the same.
func fromJSON(value any) any {
	switch v := value.(type) {
	case float64:
		if whole := int64(v); float64(whole) == v {
			return whole
		}
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = fromJSON(item)
		}
		return items
	case map[string]any:
		table := amqp091.Table{}
		for name, item := range v {
			table[name] = fromJSON(item)
		}
		return table
	}
	return value
}

func (c *catalog) encode() (amqp091.Publishing, error) {
	plain, err := json.Marshal(c)
	if err != nil {
		return amqp091.Publishing{}, fmt.Errorf("%w: the registry cannot hold a queue's Args: %w", transport.ErrPermanent, err)
	}
	if len(plain) > maxCatalog {
		return amqp091.Publishing{}, fmt.Errorf("%w: the registry would be over %d MiB", transport.ErrPermanent, maxCatalog>>20)
	}
	var body bytes.Buffer
	w, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed)
	_, _ = w.Write(plain) // a buffer takes all
	_ = w.Close()
	return amqp091.Publishing{
		Type: catalogType, ContentType: "application/json", ContentEncoding: "gzip", DeliveryMode: amqp091.Persistent, Body: body.Bytes(),
	}, nil
}

func decodeCatalog(body []byte) (*catalog, error) {
	r, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	c := new(catalog)
	return c, json.NewDecoder(io.LimitReader(r, maxCatalog)).Decode(c)
}
