package amqp

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/transport"
)

// deadLetter is a message from a dead-letter queue, whether a member put it there or the broker did.
type deadLetter struct {
	raw      amqp091.Delivery
	topic    string
	queue    string // that it died in
	cause    string
	attempts int
	time     time.Time
}

func (c *Config) readDead(raw amqp091.Delivery) deadLetter {
	h := raw.Headers
	d := deadLetter{queue: text(h[queueHeader]), cause: text(h[causeHeader]), attempts: count(h[attemptsHeader]), time: moment(h[deadAtHeader])}
	// A member's copy has no x-death. The broker puts its latest entry first.
	if deaths, _ := h["x-death"].([]any); len(deaths) > 0 {
		death, _ := deaths[0].(amqp091.Table)
		d.queue, d.attempts, d.time = text(death["queue"]), count(h[retriesHeader]), moment(death["time"])
		d.cause = "the broker dead-lettered it: " + text(death["reason"])
		raw.Exchange = text(death["exchange"])
		if keys, _ := death["routing-keys"].([]any); len(keys) > 0 {
			raw.RoutingKey = text(keys[0])
		}
		raw.Expiration, raw.Headers = text(death["original-expiration"]), beforeDeath(h, deaths[1:])
	}
	d.topic = c.adopt(&raw)
	if raw.MessageId == "" {
		raw.MessageId = uuid.NewSHA1(uuid.NameSpaceURL, fmt.Appendf(nil, "holdfast:%q%d%s", d.topic, d.time.Unix(), raw.Body)).String()
	}
	d.raw = raw
	return d
}

// beforeDeath returns a dead letter's headers without what the broker added as it put it there.
func beforeDeath(h amqp091.Table, earlier []any) amqp091.Table {
	h = maps.Clone(h)
	h["x-death"] = earlier
	maps.DeleteFunc(h, func(name string, _ any) bool {
		return strings.HasPrefix(name, "x-last-death-") || len(earlier) == 0 && (name == "x-death" || strings.HasPrefix(name, "x-first-death-"))
	})
	return h
}

func (d *deadLetter) show() transport.Dead {
	return transport.Dead{Message: decode(&d.raw, d.topic), Cause: d.cause, Attempts: d.attempts, Time: d.time}
}

// replay returns the copy that goes back to the group.
func (d *deadLetter) replay() amqp091.Publishing {
	p := encodeCopy(&d.raw, d.topic, "", transport.Settlement{Action: transport.Retry})
	for _, name := range []string{causeHeader, attemptsHeader, deadAtHeader, queueHeader} {
		delete(p.Headers, name)
	}
	p.Headers[replayHeader] = formatTime(cmp.Or(d.time, time.Now()))
	return p
}
