package limits

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// The limits of Kafka and its transport.
const (
	KafkaMaxBody = 1_000_000 // the default
	KafkaMaxName = 249
	KafkaMaxHold = 24 * time.Hour

	kafkaMaxBatch = 1<<20 + 12 // the default of message.max.bytes, from Kafka 2.5
)

var kafka = Broker{
	Name: "Kafka",
	Can: transport.Capabilities{
		System: "kafka", MaxDelay: delay.Max, MaxHold: KafkaMaxHold, History: true, ReadOnly: true, Check: checkKafkaEvent,
	},
	CheckSubscription: checkKafkaSubscription,
}

// KafkaEscape spells a name with the characters that a Kafka topic may have. It is a stored format.
func KafkaEscape(s string) string {
	out := make([]byte, 0, KafkaMaxName)
	for i := range len(s) {
		switch c := s[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '.' && i > 0 && s[i-1] != '.':
			out = append(out, c)
		default:
			out = append(out, fmt.Sprintf("__%02X", c)...)
		}
	}
	if len(out) == len(s) {
		return s
	}
	return string(out)
}

// KafkaRetryTopic names the topic in which a group's retries wait. The namespace is escaped. It is a stored format.
func KafkaRetryTopic(namespace, group string, tier time.Duration) string {
	return fmt.Sprintf("%s__retry.%dms.%s", namespace, tier.Milliseconds(), KafkaEscape(group))
}

func checkKafkaEvent(m *transport.Message) error {
	return cmp.Or(
		checkSize("Kafka", "the body", len(m.Body), KafkaMaxBody),
		checkKafkaTopic(m.Topic),
		checkSize("Kafka", "the body, key and headers", kafkaBatchSize(m), kafkaMaxBatch),
	)
}

func checkKafkaTopic(topic string) error {
	return checkName("Kafka", "topic", topic, len(KafkaEscape(topic)), KafkaMaxName)
}

// kafkaBatchSize returns the size of an uncompressed record batch that holds only m.
func kafkaBatchSize(m *transport.Message) int {
	const (
		batchHeader  = 61
		recordHeader = 3 // the attributes, and the deltas of the time and the offset
	)
	varint := func(n int) int { return len(binary.AppendVarint(nil, int64(n))) }
	sized := func(n int) int { return varint(n) + n }
	record, headers := recordHeader+sized(len(m.Key))+sized(len(m.Body)), 0
	cloudevent.Binding{Prefix: "ce_", SendersType: true}.Encode(m, func(name, value string) {
		record += sized(len(name)) + sized(len(value))
		headers++
	})
	return batchHeader + sized(record+varint(headers))
}

func checkKafkaSubscription(s transport.Subscription) error {
	if !s.ReadOnly { // it has no topics of its own
		if err := checkName("Kafka", "group", s.Group, len(KafkaRetryTopic(namespace, s.Group, delay.Max)), KafkaMaxName); err != nil {
			return err
		}
	}
	several := false
	for _, pattern := range s.Topics {
		wild := strings.ContainsAny(pattern, "*#")
		if err := checkKafkaTopic(pattern); err != nil && !wild {
			return err
		}
		several = several || wild || pattern != s.Topics[0]
	}
	if s.Ordered && several {
		return unsupported("Ordered holds within one Kafka topic, but %q can be several; subscribe to one, unless they are in one of kafka.Config.Families", s.Topics)
	}
	return nil
}
