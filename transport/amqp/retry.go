package amqp

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// tier rounds d up to a delay that has a queue, or can be given one.
func (g *group) tier(d time.Duration) (time.Duration, error) {
	if g.cfg.Topology == Declare {
		return delay.Tier(d)
	}
	planned := g.plannedTiers()
	if i, _ := slices.BinarySearch(planned, d); i < len(planned) {
		return planned[i], nil
	}
	return 0, fmt.Errorf("%w: a delay of %v needs a new queue, but Topology is %q; set Topology to Declare", transport.ErrUnsupported, d, g.cfg.Topology)
}

func (g *group) plannedTiers() (tiers []time.Duration) {
	for _, d := range g.Delays {
		if tier, err := delay.Tier(d); err == nil {
			tiers = append(tiers, tier)
		}
	}
	slices.Sort(tiers)
	return slices.Compact(tiers)
}

// declarePlannedDelays comes after the group's queues, and makes all that its retries need.
func (g *group) declarePlannedDelays(b *builder) {
	for _, tier := range g.plannedTiers() {
		g.declareDelay(b, tier)
	}
	if g.cfg.Topology != Declare {
		return
	}
	if home := byHeader(g.cfg.sorter(), homeHeader, g.home()); g.partitioned() {
		b.bindExchange(g.dealer(), home)
	} else {
		b.bindQueue(g.home(), home)
	}
}

// home is the first queue of a group that is not ephemeral.
func (g *group) home() string { return g.queue(nil, 0) }

// delayQueue also names the fanout exchange that feeds it. A group whose queue can be full has delay
// queues of its own, where its retries wait for room and hold up nobody else's.
func (g *group) delayQueue(tier time.Duration) string {
	if g.settings.bounded() {
		return g.ownDelay(tier)
	}
	return delayName(g.cfg.Namespace, g.cfg.QueueType, tier)
}

// dropOwnDelays is for a group's last member in this process. Otherwise the patrol would undo a Delete or a rename.
func (c *consumer) dropOwnDelays() {
	g := c.group
	if !g.settings.bounded() || slices.ContainsFunc(c.t.consumers.All(), func(other *consumer) bool { return other != c && other.group.Group == g.Group }) {
		return
	}
	c.t.routes.drop(func(name string) bool {
		rest, delays := strings.CutPrefix(name, g.cfg.Namespace+".delay.quorum.")
		_, owner, _ := strings.Cut(rest, ".")
		return delays && owner == g.Group
	})
}

func delayName(namespace string, queueType QueueType, wait time.Duration) string {
	return fmt.Sprintf("%s.delay.%s.%dms", namespace, queueType, wait.Milliseconds())
}

// A classic queue drops a message that it cannot pass on, so it cannot wait for room.
func (g *group) delayType() QueueType {
	if g.settings.bounded() {
		return Quorum
	}
	return g.cfg.QueueType
}

// declareDelay makes a queue from which each message, after tier, goes to the queue that its routing key
// names.
func (g *group) declareDelay(b *builder, tier time.Duration) {
	name := g.delayQueue(tier)
	b.exchange(name, Fanout, nil)
	b.shunAlternate(Binding{Exchange: name})
	b.queue(name, g.delayType(), amqp091.Table{"x-dead-letter-exchange": g.wayBack(), "x-message-ttl": tier.Milliseconds()})
	b.bindQueue(name, Binding{Exchange: name})
}

// privateDelay is the step that makes a delay queue for an ephemeral subscription's queue alone. It goes with
// the connection, or once it has not been renewed and so must be empty.
func privateDelay(queue string, tier time.Duration) step {
	o := object{queueObject, fmt.Sprintf("%s.%dms", queue, tier.Milliseconds())}
	return step{object: o, id: o.String(), private: true, send: func(ch *amqp091.Channel, noWait bool) error {
		_, err := ch.QueueDeclare(o.name, false, false, true, noWait, amqp091.Table{
			"x-queue-type": string(Classic), "x-message-ttl": tier.Milliseconds(), "x-expires": (tier + 2*renewInterval).Milliseconds(),
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue,
		})
		return err
	}}
}

// wayBack is the exchange by which retries return.
func (g *group) wayBack() string { return g.cfg.Namespace + ".retry" }

// orphans names the exchange for retries whose routing key names no queue, and the queue where those end up that
// have none.
func (c *Config) orphans() string { return c.Namespace + ".orphans" }

// sorter is the exchange that returns a retry by its header, when a policy has replaced its routing key. It and
// strays are named like delays too short to be tiers, so that the first release's rights cover them.
func (c *Config) sorter() string { return delayName(c.Namespace, c.QueueType, 0) }

// strays names the exchange and queue for what the sorter has no group for.
func (c *Config) strays() string { return delayName(c.Namespace, c.QueueType, time.Millisecond) }

// declareWayBack gives the retries of a deleted queue somewhere to go. A quorum queue keeps a message that
// it cannot pass on, and a few dozen of those would stop every group's retries.
//
//	way back → (no such key) → orphans' exchange → sorter → (no such group) → strays → orphans' queue
func (g *group) declareWayBack(b *builder) {
	orphans := g.cfg.orphans()
	b.exchange(orphans, Fanout, nil)
	b.queue(orphans, g.cfg.QueueType, amqp091.Table{"x-overflow": "drop-head", "x-max-length": int32(10_000), "x-max-length-bytes": int32(64 << 20)})
	if g.cfg.Topology == Declare { // a broker that the first release prepared has no sorter
		g.cfg.declareSorter(b)
	}
	b.exchange(g.wayBack(), Direct, amqp091.Table{"alternate-exchange": orphans})
}

func (c *Config) declareSorter(b *builder) {
	strays := c.strays()
	b.exchange(strays, Fanout, nil)
	if c.QueueType == Quorum {
		// A policy can make the orphans' queue refuse messages once it is full. Then they wait here, in nobody's way.
		b.queue(strays, Quorum, amqp091.Table{"x-message-ttl": int32(1), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": c.orphans()})
		b.bindQueue(strays, Binding{Exchange: strays})
	} else {
		b.bindQueue(c.orphans(), Binding{Exchange: strays})
	}
	b.exchange(c.sorter(), Headers, amqp091.Table{"alternate-exchange": strays})
	b.bindExchange(c.sorter(), Binding{Exchange: c.orphans()})
}
