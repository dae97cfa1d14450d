package amqp

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/driver/limits"
)

// The headers for what AMQP has no property for. They are a stored format.
const (
	ownPrefix       = "x-holdfast-"
	keyHeader       = ownPrefix + "key"
	timeHeader      = ownPrefix + "time" // the timestamp property has whole seconds only
	expiresHeader   = ownPrefix + "expires"
	versionHeader   = ownPrefix + "version"
	topicHeader     = ownPrefix + "topic" // on a copy, whose routing key names a queue
	causeHeader     = ownPrefix + "cause"
	attemptsHeader  = ownPrefix + "attempts"
	deadAtHeader    = ownPrefix + "dead-at"
	queueHeader     = ownPrefix + "queue"     // that a dead letter died in
	replayHeader    = ownPrefix + "replay-of" // the dead-at of the dead letter that this replays
	causationHeader = ownPrefix + "causation-id"
	deliverAtHeader = ownPrefix + "deliver-at"
	postponedHeader = ownPrefix + "postponed-at"
	exchangeHeader  = ownPrefix + "exchange" // that a moved message was published to
	priorityHeader  = ownPrefix + "priority" // of a moved message, which must not pass others
	endHeader       = ownPrefix + "end"      // marks the end of a queue
	retriesHeader   = "x-retry-count"

	// A headers exchange ignores names that begin with "x-", so those that it routes by have another prefix.
	routingPrefix   = "holdfast-"
	slotHeader      = routingPrefix + "slot"
	nameHeader      = routingPrefix + "topic"
	laterHeader     = routingPrefix + "later-"   // and a level
	exitHeader      = routingPrefix + "exit"     // by which a due event leaves the ladder's foot
	targetHeader    = routingPrefix + "target"   // the exchange that it then goes to
	oldTargetHeader = routingPrefix + "exchange" // the same, for one that goes there straight from the foot
	homeHeader      = routingPrefix + "queue"    // the first queue of a waiting retry's group

	returnsHeader = "x-delivery-count" // set by quorum queues
	arrivalHeader = "timestamp_in_ms"  // set, with the timestamp property, by the broker's timestamp interceptor
)

// Upper bounds on what encoding adds to the bytes of a message's text.
const (
	fieldOverhead    = 16
	propertyOverhead = 768
	copyHeadroom     = 8 << 10
	deathHeadroom    = 2 << 10 // what the broker adds as a message leaves a delay queue
)

// reserved reports whether a header is not the user's.
func reserved(name string) bool { return limits.RabbitReserved(name) }

// brokerOwned reports whether the broker writes or acts on a header.
func brokerOwned(name string) bool { return limits.RabbitOwned(name) }

// text is how a handler sees a header's value. Tables and arrays become JSON.
func text(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		if !inRange(v) {
			return rawTime(v)
		}
		return formatTime(v)
	case amqp091.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale))
	}
	if encoded, err := json.Marshal(forJSON(value)); err == nil {
		return string(encoded)
	}
	return fmt.Sprint(value) // NaN and the infinities
}

// forJSON replaces the members of a table or an array that JSON would refuse or spoil.
func forJSON(value any) any {
	member := func(value any) any {
		if s, ok := value.(string); ok && !utf8.ValidString(s) {
			return []byte(s)
		}
		switch value.(type) {
		case time.Time, float32, float64:
			if _, err := json.Marshal(value); err != nil {
				return text(value)
			}
		}
		return forJSON(value)
	}
	switch v := value.(type) {
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = member(item)
		}
		return items
	case amqp091.Table:
		members := make(map[string]any, len(v))
		for name, item := range v {
			members[name] = member(item)
		}
		return members
	}
	return value
}

// inRange reports whether t has a year of four digits in every time zone, as a [transport.Message] and JSON need.
func inRange(t time.Time) bool {
	const day, year0, year10000 = 86400, -62167219200, 253402300800
	return t.Unix() >= year0+day && t.Unix() < year10000-day
}

// rawTime is the number that AMQP has for t.
func rawTime(t time.Time) string { return strconv.FormatUint(uint64(t.Unix()), 10) }

// number reads a header that another client may have written as any type. A bad one is 0.
func number(value any) int64 {
	switch v := value.(type) {
	case nil:
		return 0
	case int64:
		return max(v, 0)
	}
	n, _ := strconv.ParseInt(text(value), 10, 64)
	return max(n, 0)
}

func count(value any) int { return int(min(number(value), math.MaxInt32-1)) }

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// moment reads a header that formatTime wrote. A bad one is the zero time.
func moment(value any) time.Time {
	if value == nil {
		return time.Time{}
	}
	t, _ := time.Parse(time.RFC3339Nano, text(value))
	if year := t.UTC().Year(); year < 0 || year > 9999 {
		return time.Time{}
	}
	return t
}

// encodedSize is an upper bound on the bytes that a header's value takes.
func encodedSize(value any) int {
	size := fieldOverhead
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += encodedSize(item)
		}
	case amqp091.Table:
		for name, item := range v {
			size += len(name) + encodedSize(item)
		}
	}
	return size
}
