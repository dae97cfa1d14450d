package kafka

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// TombstoneHeader has the value "true" on an event whose record has a null value. An event that has it and no body is
// published with a null value, which deletes its key from a compacted topic.
const TombstoneHeader = "holdfast-tombstone"

const (
	dueHeader   = cloudevent.OwnPrefix + "due"        // when a retry may be delivered
	movedHeader = cloudevent.OwnPrefix + "moved-from" // where a copy was before its group was renamed
	laneHeader  = cloudevent.OwnPrefix + "partition"  // an ordered group's dead letter came from this one of so many
	laneFormat  = "%d/%d"

	// These keep what a message's field cannot hold.
	originalKeyHeader  = "original-key"
	originalTimeHeader = "original-time"

	maxKeyBytes = 1024 // see [transport.Message.Validate]
)

var cloudEvents = cloudevent.Binding{Prefix: "ce_", Own: isCopyHeader}

// isCopyHeader reports whether a retry, dead letter or replay has its state in a header of that name.
func isCopyHeader(name string) bool {
	return cloudevent.IsCopyHeader(name) || name == dueHeader || name == laneHeader || name == movedHeader
}

// record is a Kafka record. A nil key or value is Kafka's null.
type record struct {
	key, value []byte
	headers    []protocol.Header

	// These are set on one that was fetched.
	offset int64
	epoch  int32 // of the leader that stored it
	time   time.Time
	weight int // what it counts for in a budget
}

// decode returns the event in r, which shares no memory with it. A plain client's record is named
// for its place, so that it has the same ID each time that it comes.
func (r *record) decode(topic string, from partition) *transport.Message {
	m := &transport.Message{Topic: topic, Key: string(r.key), Body: bytes.Clone(r.value), Time: r.time}
	headers := r.headersInOnePiece()
	cloudEvents.Decode(m, headers)
	if m.ID == "" {
		m.ID = fmt.Sprintf("%.200s/%d/%d", from.topic, from.index, r.offset)
	}
	var more event.Headers
	if r.value == nil {
		more.Add(m, TombstoneHeader, "true")
	}
	if len(m.Key) > maxKeyBytes {
		more.Add(m, originalKeyHeader, m.Key)
		m.Key = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(m.Key)))
	}
	return event.Stamp(m)
}

// disarm escapes those of a publisher's headers that would pass for the state of a copy.
func (r *record) disarm() {
	for i, h := range r.headers {
		if isCopyHeader(h.Key) {
			name, value := cloudevent.EscapeHeader(h.Key, string(h.Value))
			r.headers[i] = protocol.Header{Key: name, Value: []byte(value)}
		}
	}
}

// setTime takes a record's timestamp. One that no message can have becomes a header.
func (r *record) setTime(milliseconds int64) {
	if milliseconds == noTimestamp {
		return
	}
	if t := time.UnixMilli(milliseconds); cloudevent.Holds(t) {
		r.time = t
	} else {
		r.add(originalTimeHeader, strconv.FormatInt(milliseconds, 10))
	}
}

// copyFor begins a retry, dead letter or replay of r, which was read with the given ID and time. It has all of the
// publisher's headers as they came, and nothing of what r itself had as a copy.
func (r *record) copyFor(id string, at time.Time) record {
	c := record{key: r.key, value: r.value, headers: slices.DeleteFunc(slices.Clone(r.headers), func(h protocol.Header) bool { return isCopyHeader(h.Key) })}
	var stated transport.Message
	if cloudEvents.Decode(&stated, c.allHeaders); stated.ID == "" {
		c.add("ce_id", id)
	}
	if stated.Time.IsZero() {
		c.add("ce_time", cloudevent.FormatTime(at))
	}
	return c
}

func (r *record) add(name, value string) {
	r.headers = append(r.headers, protocol.Header{Key: name, Value: []byte(value)})
}

func (r *record) set(name, value string) {
	r.headers = slices.DeleteFunc(r.headers, func(h protocol.Header) bool { return h.Key == name })
	r.add(name, value)
}

func (r *record) header(name string) string {
	for _, h := range r.headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func (r *record) allHeaders(yield func(name, value string) bool) {
	for _, h := range r.headers {
		if !yield(h.Key, string(h.Value)) {
			return
		}
	}
}

// headersInOnePiece is allHeaders with one allocation for all the values.
func (r *record) headersInOnePiece() iter.Seq2[string, string] {
	joined := make([]byte, 0, 256)
	for _, h := range r.headers {
		joined = append(joined, h.Value...)
	}
	values := string(joined)
	return func(yield func(name, value string) bool) {
		rest := values
		for _, h := range r.headers {
			if !yield(h.Key, rest[:len(h.Value)]) {
				return
			}
			rest = rest[len(h.Value):]
		}
	}
}

// size is about what r takes in a batch.
func (r *record) size() int {
	n := 32 + len(r.key) + len(r.value)
	for _, h := range r.headers {
		n += 8 + len(h.Key) + len(h.Value)
	}
	return n
}

// digest is the same for two records only if all their contents are.
type digest [sha256.Size]byte

func (e encoded) digest() digest {
	r := e.decode()
	contents := make([]byte, 0, r.size())
	add := func(part []byte) { contents = append(binary.AppendUvarint(contents, uint64(len(part))), part...) }
	add(r.key)
	add(r.value)
	for _, h := range slices.SortedStableFunc(slices.Values(r.headers), byName) { // those of a map come in any order
		add([]byte(h.Key))
		add(h.Value)
	}
	return sha256.Sum256(contents)
}

func byName(a, b protocol.Header) int { return strings.Compare(a.Key, b.Key) }
