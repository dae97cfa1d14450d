package middleware

import "time"

// BusHealth is the part of a bus's health that [Watched.Health] returns.
type BusHealth struct {
	// Condition is "healthy", "degraded", "failing" or "stopping".
	Condition string

	// Consumers has the state of each subscription.
	Consumers []ConsumerHealth
}

// ConsumerState says whether a subscription is handling events, and if not, why.
type ConsumerState string

// The states of a subscription. The first two are healthy.
const (
	ConsumerRunning     ConsumerState = "running"
	ConsumerPaused      ConsumerState = "paused"
	ConsumerBreakerOpen ConsumerState = "breaker_open"
	ConsumerStuck       ConsumerState = "stuck"
)

// ConsumerHealth is one subscription at one moment.
type ConsumerHealth struct {
	// Group is empty for an ephemeral subscription.
	Group string
	State ConsumerState

	// EventID and Topic name the event that is stuck, or that opened the breaker. Waited is for how long.
	EventID, Topic string
	Waited         time.Duration

	// Reason says all that in a sentence. It is empty while the subscription is healthy, and holds no secret.
	Reason string
}
