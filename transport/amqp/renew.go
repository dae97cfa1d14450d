package amqp

import (
	"context"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const renewInterval = time.Minute

// renew is [session.ensure] for a step whose effect does not last: it is sent again in each interval that needs it.
// The step is sent alone, so it may wait for the broker's answer.
func (s *session) renew(ctx context.Context, st step) error {
	interval := time.Now().Truncate(renewInterval).Unix()
	return s.ensure(ctx, fmt.Sprint(st.id, " at ", interval), func(b *builder) { b.add(st) })
}

// unbind takes away a binding that members of the first release make, to a queue that a policy can cause to refuse
// messages. Another way must be in place. A failure leaves things as they were, and stops nothing.
func (s *session) unbind(ctx context.Context, queue string, from Binding) {
	_ = s.renew(ctx, step{
		object: object{queueObject, queue}, id: fmt.Sprintf("unbind %q %v", queue, from),
		send: func(ch *amqp091.Channel, _ bool) error {
			return ch.QueueUnbind(queue, from.Key, from.Exchange, from.args())
		},
	})
}
