package limits

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// The defaults of RabbitMQ's max_message_size and consumer_timeout.
const (
	RabbitMaxBody    = 16 << 20
	RabbitAckTimeout = 30 * time.Minute
)

// The default frame_max has room for the headers of any valid message, so they need no check of their size.
var rabbitMQ = Broker{
	Name: "RabbitMQ",
	Can: transport.Capabilities{
		System: "rabbitmq", MaxDelay: delay.Max, MaxHold: RabbitAckTimeout / 2, MaxDeliverAfter: delay.Max,
		CountsReturns: true, Priorities: true, History: true, ReadOnly: true, Check: checkRabbitMessage,
	},
	CheckSubscription: checkRabbitSubscription, CheckReply: checkRabbitMessage,
}

// RabbitReserved reports whether a header is the transport's or the broker's, and so not the user's.
func RabbitReserved(name string) bool {
	return name == "x-retry-count" || strings.HasPrefix(name, "x-holdfast-") || strings.HasPrefix(name, "holdfast-") || RabbitOwned(name)
}

// RabbitOwned reports whether the broker writes or acts on a header.
func RabbitOwned(name string) bool {
	switch name {
	case "CC", "BCC", "x-death", "x-delivery-count", "x-acquired-count":
		return true
	}
	return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// RabbitGroupRoom returns how many bytes a group's name may have in a namespace.
func RabbitGroupRoom(namespace string) int {
	const (
		maxQueueName = 255
		longestInfix = ".delay.quorum.604800000ms." // the most that any of a group's names has between the two
	)
	return maxQueueName - len(namespace) - len(longestInfix)
}

// RabbitMissingExcess returns by how many bytes a name is too long for RabbitMQ 4 to say that the queue or exchange is
// missing, or 0. That answer has room for 255 bytes, but the broker cuts it to 255 characters, and then closes the
// connection if it does not fit. RabbitMQ 3 cuts it to bytes.
func RabbitMissingExcess(kind, name, vhost string) int {
	const (
		room     = 255
		ellipsis = "..."
	)
	answer := fmt.Sprintf("NOT_FOUND - no %s '%s' in vhost '%s'", kind, name, vhost)
	sent := answer
	if chars := []rune(answer); len(chars) > room {
		sent = string(chars[:room-len(ellipsis)]) + ellipsis
	}
	if len(sent) <= room {
		return 0
	}
	return len(answer) - room
}

func checkRabbitMessage(m *transport.Message) error {
	for name := range m.Headers {
		if RabbitReserved(name) {
			return refuse("the header name %q is reserved on RabbitMQ; use another", name)
		}
	}
	return checkSize("RabbitMQ", "the body", len(m.Body), RabbitMaxBody)
}

func checkRabbitSubscription(s transport.Subscription) error {
	if err := checkName("RabbitMQ", "group", s.Group, len(s.Group), RabbitGroupRoom(namespace)); err != nil {
		return err
	}
	if !s.Start.IsZero() {
		return unsupported("Start is set, but a queue on RabbitMQ keeps no history; leave it unset, unless the group reads an Existing stream")
	}
	return nil
}
