package amqp

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

// group names and declares what one subscription needs. The word after the namespace says what kind of
// object a name is for, so no group's name can collide with another object.
type group struct {
	transport.Subscription
	cfg      *Config
	settings Queue
	sources  []source
	member   string // tells this consumer from the group's others
	stream   string // the Existing queue, once that is known to be a stream; settings are then those of its retries' queue

	unbound *sync.Map // the patterns that an operator has unbound since this member subscribed
}

func newGroup(cfg *Config, sub transport.Subscription) (*group, error) {
	if err := sub.Validate(); err != nil {
		return nil, err
	}
	g := &group{Subscription: sub, cfg: cfg, settings: Queue{Type: cfg.QueueType}, member: rand.Text(), unbound: new(sync.Map)}
	g.Topics, g.Handles, g.Delays = slices.Clone(sub.Topics), slices.Clone(sub.Handles), slices.Clone(sub.Delays)
	if q, ok := cfg.Queues[sub.Group]; ok && !sub.Ephemeral {
		g.settings = q
	}
	if g.settings.Type == Stream && sub.Partitions > 1 {
		return nil, fmt.Errorf("%w: Partitions is %d, but a stream has 1", transport.ErrUnsupported, sub.Partitions)
	}
	if g.Partitions = 1; g.partitioned() {
		g.Partitions = cmp.Or(sub.Partitions, defaultPartitions)
	}
	for _, b := range g.settings.Bindings {
		g.sources = append(g.sources, cfg.explicitSource(b))
	}
	if len(g.settings.Bindings) == 0 && !g.ReadOnly {
		for _, pattern := range sub.Topics {
			sources, err := cfg.sources(pattern)
			if err != nil {
				return nil, err
			}
			if err := g.checkReach(sources); err != nil {
				return nil, err
			}
			for _, from := range sources {
				from.pattern = pattern
				g.sources = append(g.sources, from)
			}
		}
	}
	return g, g.validate()
}

func (g *group) validate() error {
	switch room := limits.RabbitGroupRoom(g.cfg.Namespace); {
	case len(g.Group) > room:
		return fmt.Errorf("%w: group %q is %d bytes; RabbitMQ has room for %d", transport.ErrPermanent, g.Group, len(g.Group), room)
	case g.Ephemeral && g.cfg.Topology != Declare:
		return fmt.Errorf("%w: an ephemeral subscription declares a queue, but Topology is %q", transport.ErrUnsupported, g.cfg.Topology)
	case g.Ordered && (g.settings.Existing && g.settings.Type != Stream || g.settings.MaxPriority > 0):
		return fmt.Errorf("%w: an Ordered group cannot have a MaxPriority, or an Existing queue unless its Type is Stream", transport.ErrUnsupported)
	case !g.Start.IsZero() && !g.settings.Existing:
		return fmt.Errorf("%w: Start is set, but on RabbitMQ only an Existing queue that is a stream keeps history", transport.ErrUnsupported)
	}
	for _, s := range g.sources {
		if len(s.binding.Exchange) > maxShortString {
			return fmt.Errorf("%w: the exchange name %q is over %d bytes", transport.ErrPermanent, s.binding.Exchange, maxShortString)
		}
		if s.exchange.Kind == Default && s.binding.Key == g.settings.Name && g.Partitions > 1 {
			return fmt.Errorf("%w: the default exchange cannot reach partitions; set Partitions to 1", transport.ErrUnsupported)
		}
	}
	return nil
}

// checkReach refuses a pattern that would wait for ever. One with other sources takes what it can get.
func (g *group) checkReach(sources []source) error {
	if slices.ContainsFunc(sources, func(s source) bool { return s.exchange.Kind != Default || s.binding.Key == g.settings.Name }) {
		return nil
	}
	return fmt.Errorf("%w: the default exchange reaches only the queue named %q; set that as Queues[%q].Name", transport.ErrPermanent, sources[0].binding.Key, g.Group)
}

func (g *group) name(kind string) string { return g.cfg.Namespace + "." + kind + "." + g.Group }
func (g *group) deadQueue() string       { return g.name("dead") }

// queue names a partition's queue. An ephemeral one is exclusive to a connection, which the broker may
// still think alive, so each session has its own.
func (g *group) queue(s *session, partition int) string {
	switch {
	case g.Ephemeral:
		return g.name("ephemeral") + g.member + "-" + s.id
	case partition == beforeQueue:
		return g.before()
	case partition == streamQueue:
		return g.stream
	case partition > 0:
		return g.name(fmt.Sprint("partition.", partition))
	}
	return cmp.Or(g.settings.Name, g.name("group"))
}

// feeds returns the partitions that a member consumes.
func (g *group) feeds() (all []int) {
	for partition := range g.Partitions {
		all = append(all, partition)
	}
	if g.stream != "" {
		all = append(all, streamQueue)
	}
	return all
}

// holds reports whether the receiver retries in place.
func (g *group) holds() bool { return g.Ordered || g.ReadOnly }

// recordable reports whether a member may write to the registry.
func (g *group) recordable() bool { return !g.Ephemeral && !g.ReadOnly && g.cfg.Topology == Declare }

// plan is [Config.steps], except that a read-only member declares nothing.
func (g *group) plan(plan func(*builder)) []step {
	if g.ReadOnly {
		return nil
	}
	return g.cfg.steps(plan)
}

// wants reports whether an event of this topic may be for the group. Bindings of the user's own may bring any.
func (g *group) wants(topic string) bool {
	return len(g.settings.Bindings) > 0 || match.Any(g.Topics, topic)
}

func (g *group) isUnbound(pattern string) bool {
	_, unbound := g.unbound.Load(pattern)
	return unbound
}

// boundSources are those that a member is to keep bound.
func (g *group) boundSources() []source {
	return slices.DeleteFunc(slices.Clone(g.sources), func(from source) bool { return g.isUnbound(from.serves()) })
}

// steps returns all that the group needs. If the broker refuses one source, the others are still bound.
func (g *group) steps(s *session) []step {
	return g.plan(func(b *builder) {
		g.declare(b, s)
		for _, from := range g.boundSources() {
			b.independently(func() { g.bind(b, s, from) })
		}
	})
}

// watched returns the steps for those of the group's objects whose deletion the broker would not tell of.
func (g *group) watched(s *session) []step {
	unwatched := map[object]bool{}
	for partition := range g.Partitions {
		unwatched[object{queueObject, g.queue(s, partition)}] = true
	}
	var watched []step
	for _, st := range g.steps(s) {
		if st.kind != bindingObject && !unwatched[st.object] {
			unwatched[st.object], watched = true, append(watched, st)
		}
	}
	return watched
}

// queueSteps declare the queues that the group's members consume.
func (g *group) queueSteps(s *session) []step {
	return g.plan(func(b *builder) {
		for partition := range g.Partitions {
			g.declareQueue(b, g.queue(s, partition))
		}
	})
}

// declare makes all but the bindings to the sources.
func (g *group) declare(b *builder, s *session) {
	first := g.queue(s, 0)
	if g.Ephemeral {
		b.privateQueue(first)
	} else {
		b.queue(g.deadQueue(), g.cfg.QueueType, amqp091.Table{})
		g.declareWayBack(b)
		g.declareQueue(b, first)
		if g.partitioned() {
			g.declarePartitions(b, s)
		}
		if g.stream != "" {
			g.declarePosition(b)
		}
		g.declarePlannedDelays(b)
	}
}

// bind comes after declare, so that no event arrives before it has its place.
func (g *group) bind(b *builder, s *session, from source) {
	if from.exchange.declare(b); from.exchange.Kind != Default {
		b.bindTo(g.entry(s), from.binding)
	}
}

// entry is what the group's sources are bound to.
func (g *group) entry(s *session) object {
	if g.partitioned() {
		return object{exchangeObject, g.dealer()}
	}
	return object{queueObject, cmp.Or(g.stream, g.queue(s, 0))}
}

func (g *group) declareQueue(b *builder, name string) {
	args := g.settings.args()
	args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = "", g.deadQueue()
	if g.partitioned() {
		args[singleConsumerArg] = true
	}
	if g.settings.Existing {
		b.existing(func() { b.queue(name, g.settings.Type, args) })
	} else {
		b.queue(name, g.settings.Type, args)
	}
	b.bindQueue(name, Binding{Exchange: g.wayBack(), Key: name})
}
