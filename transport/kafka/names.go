package kafka

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxName     = 249
	maxFamilies = 1000
	groupMark   = "__group."
)

// names maps Holdfast's names to Kafka's and back. They are a stored format.
//
// Kafka takes "." and "_" for the same when it compares topics. An escaped name never has two dots in
// a row, which leaves "__" free: before upper-case hex it is an escaped byte, and before a lower-case
// word it ends the namespace.
type names struct {
	namespace string // escaped
	prefix    string // of the topics of events
	families  []Family
}

func newNames(cfg Config) names {
	n := names{namespace: escape(cfg.Namespace), families: cfg.Families}
	if cfg.Namespace != defaultNamespace {
		n.prefix = n.namespace + "__topic."
	}
	return n
}

func escape(s string) string {
	out := make([]byte, 0, maxName)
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

func collide(a, b string) bool {
	return len(a) == len(b) && strings.ReplaceAll(a, "_", ".") == strings.ReplaceAll(b, "_", ".")
}

var familyForm = regexp.MustCompile(`^[A-Za-z0-9-]+([._][A-Za-z0-9-]+)*$`)

func (n names) checkFamilies() error {
	if len(n.families) > maxFamilies {
		return fmt.Errorf("there are %d Families; the limit is %d", len(n.families), maxFamilies)
	}
	var errs []error
	for i, f := range n.families {
		err := transport.ValidatePattern(f.Pattern)
		switch room := maxName - len(n.prefix); {
		case err != nil:
		case !familyForm.MatchString(f.Topic) || len(f.Topic) > room:
			err = fmt.Errorf(`the Topic %.255q must be at most %d letters, digits and "-", with single "." or "_" between them`, f.Topic, room)
		case slices.ContainsFunc(n.families[:i], func(g Family) bool { return g.Topic != f.Topic && collide(g.Topic, f.Topic) }):
			err = fmt.Errorf(`the Topic %q differs from an earlier one only in "." and "_", which Kafka refuses`, f.Topic)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("in Families[%d]: %w", i, err))
		}
	}
	return errors.Join(errs...)
}

// topic returns the Kafka topic that holds a topic's events.
func (n names) topic(topic string) (string, error) {
	for _, f := range n.families {
		if transport.Match(f.Pattern, topic) {
			return n.prefix + f.Topic, nil
		}
	}
	name := escape(topic)
	for _, f := range n.families {
		if collide(f.Topic, name) {
			return "", fmt.Errorf("%w: topic %q is not in the family %q, whose Kafka topic has its name", transport.ErrPermanent, topic, f.Pattern)
		}
	}
	if name = n.prefix + name; len(name) > maxName {
		return "", fmt.Errorf("%w: topic %q is %d bytes as a Kafka topic; the limit is %d", transport.ErrPermanent, topic, len(name), maxName)
	}
	return name, nil
}

// plainTopic returns the topic that a Kafka topic is named for. There is none for one that is
// internal, or another namespace's.
func (n names) plainTopic(name string) (string, bool) {
	escaped, ok := strings.CutPrefix(name, n.prefix)
	topic, err := url.PathUnescape(strings.ReplaceAll(escaped, "__", "%"))
	return topic, ok && err == nil && escape(topic) == escaped && isTopic(topic)
}

func (n names) familiesIn(name string) (in []Family) {
	for _, f := range n.families {
		if n.prefix+f.Topic == name {
			in = append(in, f)
		}
	}
	return in
}

// holds reports whether a Kafka topic may hold events that match pattern.
func (n names) holds(name, pattern string) bool {
	if isLiteral(pattern) {
		home, _ := n.topic(pattern)
		return home == name
	}
	if in := n.familiesIn(name); in != nil {
		return slices.ContainsFunc(in, func(f Family) bool { return overlap(f.Pattern, pattern) })
	}
	topic, ok := n.plainTopic(name)
	return ok && transport.Match(pattern, topic)
}

func (n names) groupID(group string) string {
	if n.prefix == "" && !strings.Contains(group, groupMark) {
		return group
	}
	return n.namespace + groupMark + group
}

func (n names) bindings() string         { return n.namespace + "__groups" }
func (n names) rates() string            { return n.namespace + "__rates" }
func (n names) dead(group string) string { return n.namespace + "__dead." + escape(group) }

func (n names) replay(group string) string { return n.namespace + "__replay." + escape(group) }

func (n names) retry(group string, tier time.Duration) string {
	return fmt.Sprintf("%s__retry.%dms.%s", n.namespace, tier.Milliseconds(), escape(group))
}

// retries returns the delay of each retry topic that a group may have. Its replay topic is read as one
// more, with next to no delay.
func (n names) retries(group string) map[string]time.Duration {
	all := map[string]time.Duration{n.replay(group): time.Nanosecond}
	for tier, err := delay.Tier(0); err == nil; tier, err = delay.Tier(tier + 1) {
		all[n.retry(group, tier)] = tier
	}
	return all
}

func (n names) checkSubscription(sub transport.Subscription) error {
	if size := len(n.retry(sub.Group, delay.Max)); size > maxName {
		return fmt.Errorf("%w: group %q needs a Kafka topic of %d bytes; the limit is %d", transport.ErrPermanent, sub.Group, size, maxName)
	}
	for _, pattern := range sub.Topics {
		if _, err := n.topic(pattern); err != nil && isLiteral(pattern) {
			return err
		}
	}
	return nil
}

// orderedTopic returns the one Kafka topic that holds all of an ordered subscription's events, or ""
// for a subscription that is not ordered.
func (n names) orderedTopic(sub transport.Subscription) (home string, err error) {
	if !sub.Ordered {
		return "", nil
	}
	for _, pattern := range sub.Topics {
		name := n.soleTopic(pattern)
		switch {
		case name == "":
			return "", notOneTopic(fmt.Sprintf("%q can match several", pattern))
		case home != "" && name != home:
			return "", notOneTopic(fmt.Sprintf("%q and %q are in two", sub.Topics[0], pattern))
		}
		home = name
	}
	return home, nil
}

// soleTopic returns the Kafka topic of every event that can match pattern, or "" if there is no one such.
func (n names) soleTopic(pattern string) (name string) {
	if isLiteral(pattern) {
		name, _ = n.topic(pattern)
		return name
	}
	for _, f := range n.families {
		if !overlap(f.Pattern, pattern) {
			continue
		}
		if name != "" && name != n.prefix+f.Topic {
			return ""
		}
		if name = n.prefix + f.Topic; includes(f.Pattern, pattern) {
			return name
		}
	}
	return ""
}
