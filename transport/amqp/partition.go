package amqp

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/driver/mismatch"
)

// A publisher knows no group's partition count, so it puts each key in one of a fixed number of slots. A
// group's headers exchange deals the slots to its queues. This is a stored format.
const (
	slots             = 64
	defaultPartitions = 8
	singleConsumerArg = "x-single-active-consumer"
)

func slotOf(key string) string { return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(key)) % slots)) }

func (g *group) partitioned() bool {
	return g.Ordered && !g.Ephemeral && g.settings.Type != Stream && g.stream == ""
}

func (g *group) dealer() string { return g.name("ordered") }

func (g *group) unkeyed() string { return g.name(fmt.Sprint("unkeyed.", g.Partitions)) }

// partitionOf returns the partition, of so many, that the dealer gives a message to.
func partitionOf(headers amqp091.Table, partitions int) int {
	slot, _ := headers[slotHeader].(string)
	if n, err := strconv.Atoi(slot); err == nil && n > 0 && n < slots {
		return n % partitions
	}
	return 0
}

// declarePartitions makes the queues after the first, and the exchange that deals to them all.
func (g *group) declarePartitions(b *builder, s *session) {
	// Events with no slot go to the first queue by an alternate exchange. Its name holds the partition
	// count, so the broker itself refuses another count.
	dealer, unkeyed := g.dealer(), g.unkeyed()
	b.exchange(dealer, Headers, amqp091.Table{"alternate-exchange": unkeyed})
	b.exchange(unkeyed, Fanout, nil)
	b.bindQueue(g.queue(s, 0), Binding{Exchange: unkeyed})
	for p := 1; p < g.Partitions; p++ {
		g.declareQueue(b, g.queue(s, p))
	}
	for slot := range slots {
		if p := slot % g.Partitions; p > 0 { // the first queue's slots take the alternate way
			b.bindQueue(g.queue(s, p), Binding{Exchange: dealer, Headers: map[string]string{slotHeader: strconv.Itoa(slot)}})
		}
	}
}

// consumeArgs spreads partitions over members with no coordinator. From RabbitMQ 4, a quorum queue goes to
// its consumer of the highest priority, once the present one has settled what it holds.
func (g *group) consumeArgs(partition int) amqp091.Table {
	if !g.partitioned() {
		return nil
	}
	hash := sha256.Sum256(fmt.Append(nil, g.member, partition))
	return amqp091.Table{"x-priority": int32(binary.BigEndian.Uint32(hash[:]) >> 1)}
}

// unkeyedInForce finds a group's number of partitions in the broker's refusal, which is cut short if the names are long.
var unkeyedInForce = regexp.MustCompile(`current is '[^']*\.unkeyed\.(\d+)\.`)

// explain adds the setting behind a declaration that the broker refused.
func (g *group) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "'"+singleConsumerArg+"'"):
		return fmt.Errorf("group %q: %s: %w", g.Group, mismatch.Ordered(g.Ordered), err)
	case g.partitioned() && strings.Contains(err.Error(), ".unkeyed."):
		has := 0
		if found := unkeyedInForce.FindStringSubmatch(err.Error()); found != nil {
			has, _ = strconv.Atoi(found[1]) // what it cannot read is unknown
		}
		return fmt.Errorf("group %q: %s: %w", g.Group, mismatch.Partitions(g.Partitions, has), err)
	}
	return err
}
