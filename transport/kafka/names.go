package kafka

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxName     = limits.KafkaMaxName
	maxFamilies = 1000
	groupMark   = "__group."
	replayTier  = time.Nanosecond
)

// names maps Holdfast's names to Kafka's and back. They are a stored format.
//
// Kafka takes "." and "_" for the same when it compares topics. An escaped name never has two dots in
// a row, which leaves "__" free: before upper-case hex it is an escaped byte, and before a lower-case
// word it ends the namespace.
type names struct {
	namespace string // escaped
	prefix    string // of the topics of events
	families  []family
	groupIDs  map[string]string
}

// family is one of [Config.Existing] or [Config.Families].
type family struct {
	Family
	name     string // of its Kafka topic
	existing bool
}

// home is where a topic's events are.
type home struct {
	name     string
	real     string // if set, the topic's own name, which is used unless the escaped name exists
	existing bool   // another program owns it
}

func newNames(cfg Config) names {
	n := names{namespace: escape(cfg.Namespace), groupIDs: cfg.GroupIDs}
	if cfg.Namespace != defaultNamespace {
		n.prefix = n.namespace + "__topic."
	}
	for _, f := range cfg.Existing {
		n.families = append(n.families, family{f, f.Topic, true})
	}
	for _, f := range cfg.Families {
		n.families = append(n.families, family{f, n.prefix + f.Topic, false})
	}
	return n
}

func escape(s string) string { return limits.KafkaEscape(s) }

func collide(a, b string) bool {
	return len(a) == len(b) && strings.ReplaceAll(a, "_", ".") == strings.ReplaceAll(b, "_", ".")
}

// topic returns the Kafka topic that is made for a topic's events.
func (n names) topic(topic string) (string, error) {
	h, err := n.home(topic)
	return h.name, err
}

func (n names) inFamily(topic string) bool {
	for _, f := range n.families {
		if transport.Match(f.Pattern, topic) {
			return true
		}
	}
	return false
}

func (n names) home(topic string) (home, error) {
	for _, f := range n.families {
		if transport.Match(f.Pattern, topic) {
			return home{name: f.name, existing: f.existing}, nil
		}
	}
	h := home{name: n.prefix + escape(topic), real: n.realName(topic)}
	for _, f := range n.families {
		if collide(f.name, h.name) {
			return home{}, fmt.Errorf("%w: topic %q is not in the family %q, whose Kafka topic has its name", transport.ErrPermanent, topic, f.Pattern)
		}
	}
	switch {
	case len(h.name) <= maxName:
		return h, nil
	case h.real != "":
		return home{name: h.real, existing: true}, nil
	}
	return home{}, fmt.Errorf("%w: topic %q is %d bytes as a Kafka topic; the limit is %d", transport.ErrPermanent, topic, len(h.name), maxName)
}

// plainTopic returns the topic that a Kafka topic is named for. There is none for one that is
// internal, or another namespace's.
func (n names) plainTopic(name string) (string, bool) {
	escaped, ok := strings.CutPrefix(name, n.prefix)
	topic, err := url.PathUnescape(strings.ReplaceAll(escaped, "__", "%"))
	return topic, ok && err == nil && escape(topic) == escaped && isTopic(topic)
}

func (n names) familiesIn(name string) (in []family) {
	for _, f := range n.families {
		if f.name == name {
			in = append(in, f)
		}
	}
	return in
}

// holds reports whether a Kafka topic may hold events that match pattern.
func (n names) holds(name, pattern string) bool {
	if isLiteral(pattern) {
		h, _ := n.home(pattern)
		return h.name == name || h.real == name
	}
	if in := n.familiesIn(name); in != nil {
		return slices.ContainsFunc(in, func(f family) bool { return overlap(f.Pattern, pattern) })
	}
	if topic, ok := n.realTopic(name); ok {
		return name[0] != '_' && transport.Match(pattern, topic) // such as "_schemas" are the cluster's own by custom
	}
	topic, ok := n.plainTopic(name)
	return ok && transport.Match(pattern, topic)
}

func (n names) groupID(group string) string { return cmp.Or(n.groupIDs[group], n.usualGroupID(group)) }

func (n names) usualGroupID(group string) string {
	if n.prefix == "" && !strings.Contains(group, groupMark) {
		return group
	}
	return n.namespace + groupMark + group
}

func (n names) bindings() string         { return n.namespace + "__groups" }
func (n names) rates() string            { return n.namespace + "__rates" }
func (n names) hold() string             { return n.namespace + "__hold" }
func (n names) dead(group string) string { return n.namespace + "__dead." + escape(group) }

func (n names) replay(group string) string { return n.namespace + "__replay." + escape(group) }

func (n names) retry(group string, tier time.Duration) string {
	return limits.KafkaRetryTopic(n.namespace, group, tier)
}

// retries returns the delay of each retry topic that a group may have. Its replay topic is read as one
// more, with next to no delay.
func (n names) retries(group string) map[string]time.Duration {
	all := map[string]time.Duration{n.replay(group): replayTier}
	for tier, err := delay.Tier(0); err == nil; tier, err = delay.Tier(tier + 1) {
		all[n.retry(group, tier)] = tier
	}
	return all
}

func (n names) checkSubscription(sub transport.Subscription) error {
	if size := len(n.retry(sub.Group, delay.Max)); size > maxName && !sub.ReadOnly {
		return fmt.Errorf("%w: group %q needs a Kafka topic of %d bytes; the limit is %d", transport.ErrPermanent, sub.Group, size, maxName)
	}
	for _, pattern := range sub.Topics {
		if _, err := n.topic(pattern); err != nil && isLiteral(pattern) {
			return err
		}
	}
	return nil
}

// orderedHome returns the one Kafka topic that holds all of an ordered subscription's events, or nothing
// for a subscription that is not ordered.
func (n names) orderedHome(sub transport.Subscription) (home, error) {
	var all home
	for i := 0; sub.Ordered && i < len(sub.Topics); i++ {
		switch h := n.soleHome(sub.Topics[i]); {
		case h.name == "":
			return home{}, notOneTopic(fmt.Sprintf("%q can match several", sub.Topics[i]))
		case i > 0 && h.name != all.name:
			return home{}, notOneTopic(fmt.Sprintf("%q and %q are in two", sub.Topics[0], sub.Topics[i]))
		default:
			all = h
		}
	}
	return all, nil
}

// soleHome returns the home of every event that can match pattern, or nothing if there is no one such.
func (n names) soleHome(pattern string) (h home) {
	if isLiteral(pattern) {
		h, _ = n.home(pattern)
		return h
	}
	for _, f := range n.families {
		if !overlap(f.Pattern, pattern) {
			continue
		}
		if h.name != "" && h.name != f.name {
			return home{}
		}
		if h = (home{name: f.name, existing: f.existing}); includes(f.Pattern, pattern) {
			return h
		}
	}
	return home{}
}
