package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// Queue is the settings of one group's queue. RabbitMQ refuses to change them once the queue exists. An
// ordered group has a queue for each partition, and each gets them.
type Queue struct {
	// Name is "NS.group.GROUP" when unset.
	Name string

	// Type is [Config.QueueType] when unset. An Existing queue that is a stream is recognised as one, but an ordered
	// group on it needs [Stream] here.
	Type QueueType

	// Existing says that somebody else declares it, so it is only checked and bound.
	Existing bool

	// Bindings, if set, replace those that the subscription's topics would make.
	Bindings []Binding

	// MaxLength and MaxBytes bound the events that wait. Past either, a publish fails with
	// [transport.ErrQuota]. A quorum queue lets a burst overshoot them.
	MaxLength, MaxBytes int

	// RejectWhenFull is for a queue that a policy limits. A publish that does not fit fails with [transport.ErrQuota],
	// and retries wait for room. Without it, a classic queue would discard its oldest event. MaxLength and MaxBytes
	// imply it.
	RejectWhenFull bool

	// DeadLetterOverflow also puts an event that did not fit in dead letters. It needs a [Classic] queue.
	DeadLetterOverflow bool

	// TTL is how long an event may wait, in whole milliseconds, before it goes to dead letters.
	TTL time.Duration

	// MaxPriority is the highest [transport.Message.Priority] that counts. It needs a [Classic] queue.
	MaxPriority uint8

	// Args are more arguments for the declaration, of any type that AMQP has.
	Args map[string]any
}

const maxArgBytes = 1024

// Holdfast's promises rest on these, or a field sets them.
var ownArgs = []string{
	"x-queue-type", "x-overflow", "x-delivery-limit", "x-dead-letter-exchange", "x-dead-letter-routing-key",
	"x-dead-letter-strategy", "x-max-length", "x-max-length-bytes", "x-message-ttl", "x-max-priority",
}

// resolveQueues checks the queues, and fills in their defaults.
func (c *Config) resolveQueues() error {
	var errs []error
	c.Queues = maps.Clone(c.Queues)
	groupOf := map[string]string{}
	for _, group := range slices.Sorted(maps.Keys(c.Queues)) {
		q := c.Queues[group]
		q.Type, q.Args, q.Bindings = cmp.Or(q.Type, c.QueueType), maps.Clone(q.Args), slices.Clone(q.Bindings)
		c.Queues[group] = q
		err := cmp.Or(q.validate(), c.checkBindings(q.Bindings))
		if other, taken := groupOf[q.Name]; taken && q.Name != "" {
			err = fmt.Errorf("the Name %q is also that of group %q", q.Name, other)
		}
		if groupOf[q.Name] = group; err != nil {
			errs = append(errs, fmt.Errorf("in Queues[%q]: %w", group, err))
		}
	}
	return errors.Join(errs...)
}

func (q Queue) validate() error {
	for _, b := range q.Bindings {
		if err := b.validate(); err != nil {
			return err
		}
	}
	for name, value := range q.Args {
		if slices.Contains(ownArgs, name) {
			return fmt.Errorf("the argument %s is Holdfast's to set, from Queue's other fields; remove it from Args", name)
		}
		if (amqp091.Table{name: value}).Validate() != nil || len(name) > maxShortString || encodedSize(value) > maxArgBytes {
			return fmt.Errorf("the argument %.300q is too large, or AMQP has no type for a %T", name, value)
		}
	}
	switch {
	case q.Type != Quorum && q.Type != Classic && (q.Type != Stream || !q.Existing):
		return fmt.Errorf(`the Type %q must be "quorum" or "classic", or for an Existing queue "stream"`, q.Type)
	case len(q.Name) > maxShortString:
		return fmt.Errorf("the Name is %d bytes; the limit is %d", len(q.Name), maxShortString)
	case q.MaxLength < 0 || q.MaxBytes < 0:
		return errors.New("MaxLength and MaxBytes cannot be negative")
	case q.TTL < 0 || q.TTL%time.Millisecond != 0:
		return fmt.Errorf("the TTL is %v; it must be whole milliseconds, and not negative", q.TTL)
	case q.DeadLetterOverflow && (q.Type != Classic || !q.bounded()):
		return errors.New("DeadLetterOverflow needs a classic queue with MaxLength, MaxBytes or RejectWhenFull; a quorum queue would drop its oldest event instead")
	case q.MaxPriority > 0 && q.Type != Classic:
		return errors.New("MaxPriority needs a classic queue")
	case q.Existing && len(q.args()) > 0:
		return errors.New("an Existing queue keeps its own limits, TTL, priorities and arguments; leave those fields unset")
	}
	return nil
}

func (q Queue) bounded() bool { return q.MaxLength > 0 || q.MaxBytes > 0 || q.RejectWhenFull }

func (q Queue) args() amqp091.Table {
	args := amqp091.Table{}
	maps.Copy(args, q.Args)
	for name, value := range map[string]int64{
		"x-max-length": int64(q.MaxLength), "x-max-length-bytes": int64(q.MaxBytes),
		"x-message-ttl": q.TTL.Milliseconds(), "x-max-priority": int64(q.MaxPriority),
	} {
		if value > 0 {
			args[name] = value
		}
	}
	switch {
	case q.DeadLetterOverflow:
		args["x-overflow"] = "reject-publish-dlx"
	case q.bounded():
		args["x-overflow"] = "reject-publish"
	}
	return args
}

func (c *Config) allQuorum() bool {
	return c.QueueType == Quorum && !slices.ContainsFunc(slices.Collect(maps.Values(c.Queues)), func(q Queue) bool { return q.Type != Quorum })
}
