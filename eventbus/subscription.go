package eventbus

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Subscription says which events a handler gets, and how it is run.
type Subscription struct {
	// Group names the subscription in the broker. Each group gets every matching event, and its
	// members share them. With one topic it defaults to "service@topic".
	Group string

	// Topics are topics or patterns: "*" is one word and "#" is any number of words.
	Topics []string

	// Concurrency is how many events are handled at once, up to 10,000. Unset is 1.
	Concurrency int

	// Ordered handles the events of one key one at a time and in order: across workers and members, and
	// through retries, which happen in place. Different keys run in parallel, up to Concurrency. While a key
	// waits for a retry, others continue until Prefetch deliveries are waiting. After a dead letter, its key
	// continues with the next event.
	Ordered bool

	// Partitions is the number of partitions that an ordered group's keys are hashed to, up to 64, and so how
	// many members can work at once. [Group.SetOrdered] changes it. Unset is the transport's default.
	Partitions int

	// Prefetch is how many deliveries this member holds, running or waiting. In an ordered group it applies
	// to each partition. Unset is 256, or twice Concurrency if that is more. A lower one shares slow work
	// between members more evenly. A Rate lowers the default to about two seconds' work, and it grows to fit
	// a [Batch].
	Prefetch int

	// PrefetchBytes bounds the same deliveries by their size, over all partitions together. An event that
	// is larger is still handled. It also bounds the bodies that [Config.Payload] has unpacked at one time. Unset is
	// 32 MiB. With a DeliveryLimit no delivery waits, so leave it unset.
	PrefetchBytes int

	// Retry overrides the fields of [Config.Retry] that it sets.
	Retry RetryPolicy

	// Timeout ends the context of each attempt after this long. Unset is no limit.
	Timeout time.Duration

	// StuckAfter is how long work may stall before health reports it: a handler that has no Timeout, an
	// ordered key with its retries, or an event that keeps coming back unhandled. Unset is a minute.
	StuckAfter time.Duration

	// Rate is how many attempts the whole group makes in a second, from 0.0001 to a million. The members that have
	// work share it, so give them all the same. Unset is no limit.
	Rate float64

	// Breaker, if set, stops this member while most attempts fail.
	Breaker *Breaker

	// DeliveryLimit catches an event that crashes the process: one that was delivered this many times
	// in a row without being settled goes to dead letters. Brokers count a lost connection or a
	// release as such a delivery, so leave a margin. With a limit nothing is prefetched. Unset is no limit.
	DeliveryLimit int

	// Ephemeral subscribes with no group, and leaves nothing behind. It misses events while it is
	// disconnected, and what it would dead-letter is logged and discarded.
	Ephemeral bool

	// DiscardUnmatched acknowledges and counts an event that matches none of the topics, such as one from a
	// fanout exchange. By default it is left to a member that has a handler for it, such as one of a newer
	// deploy, without using an attempt. In an ordered group it stays in order with the other events of its
	// key.
	DiscardUnmatched bool

	// UnmatchedWait is how long an event of an unmatched topic or a newer schema version waits for a member
	// that can handle it, before it goes to dead letters. The log and health report it first. Unset is 10
	// minutes.
	UnmatchedWait time.Duration

	// Start makes a new group begin in the past, where the broker keeps history. A group that exists
	// continues from where it is. Unset is the present.
	Start Start

	// Foreign, if set, says where another client's messages keep their ID, key and type.
	Foreign *Foreign

	// ReadOnly, if set, makes the member write nothing to the broker but its acknowledgements.
	ReadOnly *ReadOnly

	// Middleware runs, in order, inside [Config.HandleMiddleware].
	Middleware []HandleMiddleware
}

const (
	defaultPrefetch   = 256
	maxPrefetch       = 65535
	maxConcurrency    = 10_000
	defaultStuckAfter = time.Minute

	defaultUnmatchedWait = 10 * time.Minute
)

// complete checks s, and fills in its defaults.
func (b *Bus) complete(s Subscription, routes []Route) (Subscription, error) {
	if err := cmp.Or(s.validate(b.can), b.checkRoutes(routes)); err != nil {
		return s, err
	}
	batched, err := s.checkBatches(routes)
	if err != nil {
		return s, err
	}
	s.Topics, s.Breaker = slices.Clone(s.Topics), s.Breaker.withDefaults()
	s.Concurrency, s.StuckAfter = cmp.Or(s.Concurrency, 1), cmp.Or(s.StuckAfter, defaultStuckAfter)
	if s.UnmatchedWait = cmp.Or(s.UnmatchedWait, defaultUnmatchedWait); s.ReadOnly != nil {
		s.ReadOnly = new(*s.ReadOnly)
	}
	if s.DeliveryLimit > 0 {
		// A delivery that waited for room would have another's crash counted against it.
		s.Prefetch, s.PrefetchBytes = s.Concurrency, math.MaxInt32
	}
	s.Prefetch = s.prefetch(batched, b.can)
	s.Retry.Retries = cmp.Or(s.Retry.Retries, b.cfg.Retry.Retries)
	if len(s.Retry.Delays) == 0 {
		s.Retry.Delays = b.cfg.Retry.Delays
	}
	if err := s.checkDelays(b.can); err != nil {
		return s, err
	}
	if s.Group == "" && !s.Ephemeral && len(s.Topics) > 0 {
		switch {
		case b.cfg.Service == "":
			return s, errors.New("set Subscription.Group, or Config.Service for a default group")
		case len(s.Topics) > 1:
			return s, errors.New("set Subscription.Group: a name made from several topics would change with them, and strand the old group's events")
		}
		s.Group = b.cfg.Service + "@" + s.Topics[0]
	}
	return s, s.request(routes).Validate()
}

// prefetch is given how many events fill a batch of each handler. Unset, it has room for the next batches to gather
// while the workers have theirs.
func (s Subscription) prefetch(batched int, can transport.Capabilities) int {
	if s.Prefetch != 0 {
		return max(s.Prefetch, min(batched, maxPrefetch))
	}
	n := defaultPrefetch
	// A quorum queue keeps the order only if a member takes all that the one before it gave back.
	if s.Rate > 0 && (!s.Ordered || can.System != "rabbitmq") {
		n = min(n, s.prefetchForRate())
	}
	return max(n, 2*s.Concurrency, min(batched*(s.Concurrency+1), maxPrefetch))
}

func (s Subscription) validate(can transport.Capabilities) error {
	workers := max(s.Concurrency, 1)
	switch {
	case s.Concurrency < 0 || s.Concurrency > maxConcurrency:
		return fmt.Errorf("the Concurrency is %d; it must be from 1 to %d", s.Concurrency, maxConcurrency)
	case s.Prefetch != 0 && s.Prefetch < workers:
		return fmt.Errorf("the Prefetch is %d, which is less than the Concurrency of %d; raise Prefetch, or leave it unset", s.Prefetch, workers)
	case s.Timeout < 0:
		return fmt.Errorf("the Timeout is %v; it cannot be negative", s.Timeout)
	case s.StuckAfter < 0:
		return fmt.Errorf("the StuckAfter is %v; it cannot be negative", s.StuckAfter)
	case s.UnmatchedWait < 0:
		return fmt.Errorf("the UnmatchedWait is %v; it cannot be negative", s.UnmatchedWait)
	case !s.Start.IsZero() && !can.History:
		return fmt.Errorf("%w: Start is set, but this transport keeps no history; leave Start unset", ErrUnsupported)
	case s.ReadOnly != nil && !can.ReadOnly:
		return fmt.Errorf("%w: this transport has no ReadOnly subscriptions", ErrUnsupported)
	case s.ReadOnly != nil && s.Rate != 0:
		return errors.New("the members of a group share a Rate through the broker, which a ReadOnly member cannot write to; leave Rate unset")
	case s.ReadOnly != nil && s.DeliveryLimit > 0:
		return errors.New("a DeliveryLimit would count crashes against the events that a ReadOnly subscription retries in place; leave DeliveryLimit unset")
	case s.DeliveryLimit < 0:
		return fmt.Errorf("the DeliveryLimit is %d; it cannot be negative", s.DeliveryLimit)
	case s.DeliveryLimit > 0 && (s.Ephemeral || !can.CountsReturns):
		return fmt.Errorf("%w: DeliveryLimit needs a durable group on a broker that counts deliveries", ErrUnsupported)
	case s.Ordered && can.MaxHold == 0:
		return fmt.Errorf("%w: this transport has no Ordered subscriptions", ErrUnsupported)
	case s.Ordered && s.DeliveryLimit > 0:
		return errors.New("a DeliveryLimit would count crashes against the waiting events of an Ordered subscription; leave DeliveryLimit unset")
	case s.DeliveryLimit > 0 && s.Prefetch > workers:
		return fmt.Errorf("a Prefetch of %d would count crashes against waiting events; leave it unset with DeliveryLimit", s.Prefetch)
	case s.DeliveryLimit > 0 && s.PrefetchBytes != 0:
		return errors.New("PrefetchBytes would count crashes against waiting events; leave it unset with DeliveryLimit, where Concurrency bounds the memory")
	case slices.ContainsFunc(s.Middleware, isNilLink):
		return errors.New("the Middleware has a nil entry; remove it")
	}
	return cmp.Or(s.Foreign.validate(), s.validateRate(can), s.Breaker.validate(), validateRetry(s.Retry, can))
}

// checkDelays checks the retry policy once its defaults are known.
func (s Subscription) checkDelays(can transport.Capabilities) error {
	delays, repeats := s.Retry.Waits()
	if len(delays) == 0 {
		return nil
	}
	if longest := slices.Max(delays); longest > can.MaxDelay {
		return fmt.Errorf("%w: the default Retry.Delays reach %v; this transport's longest delay is %v; set shorter Retry.Delays", ErrUnsupported, longest, can.MaxDelay)
	}
	// When the broker takes a delivery back its attempts start again, so limited retries must all fit.
	held := slices.Max(delays).Seconds()
	if repeats >= 0 {
		held = float64(repeats) * delays[len(delays)-1].Seconds()
		for _, d := range delays {
			held += d.Seconds()
		}
	}
	if (s.Ordered || s.ReadOnly != nil) && held > can.MaxHold.Seconds() {
		return fmt.Errorf("%w: Ordered and ReadOnly retry in place, and Retry would hold an event for %.0f s; the broker's ack timeout allows %v; use fewer retries or shorter delays", ErrUnsupported, held, can.MaxHold)
	}
	return nil
}

func (s Subscription) request(routes []Route) transport.Subscription {
	delays, _ := s.Retry.Waits()
	r := transport.Subscription{
		Group: s.Group, Topics: s.Topics, Prefetch: s.Prefetch, Ephemeral: s.Ephemeral, Ordered: s.Ordered, Partitions: s.Partitions,
		PrefetchBytes: s.PrefetchBytes, Delays: delays, Start: s.Start, ReadOnly: s.ReadOnly != nil,
	}
	if s.Foreign != nil && len(s.Foreign.Topics) > 0 && len(s.Topics) > 0 {
		r.Topics, r.Handles = slices.Clone(s.Foreign.Topics), s.Topics
	}
	if later := versionPatterns(routes); len(later) > 0 {
		r.Handles = slices.Concat(s.Topics, later)
	}
	return r
}
