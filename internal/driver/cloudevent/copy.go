package cloudevent

import (
	"iter"
	"math"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

const (
	topicHeader     = OwnPrefix + "topic"
	retriesHeader   = OwnPrefix + "retries"
	postponedHeader = OwnPrefix + "postponed-at"
	causeHeader     = OwnPrefix + "cause"
	attemptsHeader  = OwnPrefix + "attempts"
	deadAtHeader    = OwnPrefix + "dead-at"
)

// Copy is what a retry or a dead letter carries besides its event.
type Copy struct {
	Topic       string // the original one
	Retries     int
	PostponedAt time.Time

	// These are set on a dead letter only.
	Cause    string
	Attempts int

	// DeadAt is set on a dead letter, on its replay, and on the retries of that.
	DeadAt time.Time
}

// EncodeCopy calls put for each header that o, a Retry or a DeadLetter, adds to an event of topic.
func EncodeCopy(topic string, o transport.Settlement, put func(name, value string)) {
	put(topicHeader, Escape(topic))
	put(retriesHeader, strconv.Itoa(o.Retries))
	if !o.PostponedAt.IsZero() {
		put(postponedHeader, FormatTime(o.PostponedAt))
	}
	if o.Action == transport.DeadLetter {
		put(causeHeader, Escape(event.ShortCause(o.Cause)))
		put(attemptsHeader, strconv.Itoa(o.Retries+1))
		put(deadAtHeader, FormatTime(time.Now()))
	}
}

// EncodeReplay calls put for each header that a replay adds to an event of topic.
func EncodeReplay(topic string, deadAt time.Time, put func(name, value string)) {
	put(topicHeader, Escape(topic))
	put(deadAtHeader, FormatTime(deadAt))
}

// IsCopyHeader reports whether EncodeCopy or EncodeReplay may write a header of that name.
func IsCopyHeader(name string) bool {
	switch name {
	case topicHeader, retriesHeader, postponedHeader, causeHeader, attemptsHeader, deadAtHeader:
		return true
	}
	return false
}

// DecodeCopy reads what EncodeCopy or EncodeReplay wrote. An event that is no copy gives the zero value.
func DecodeCopy(headers iter.Seq2[string, string]) (c Copy) {
	for name, value := range headers {
		switch name {
		case topicHeader:
			c.Topic = Unescape(value)
		case retriesHeader:
			c.Retries = count(value)
		case postponedHeader:
			c.PostponedAt = ParseTime(value)
		case causeHeader:
			c.Cause = Unescape(value)
		case attemptsHeader:
			c.Attempts = count(value)
		case deadAtHeader:
			c.DeadAt = ParseTime(value)
		}
	}
	return c
}

func count(value string) int {
	n, _ := strconv.Atoi(value)
	return min(max(n, 0), math.MaxInt32-1)
}
