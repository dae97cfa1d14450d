package nats

import (
	"fmt"
	"hash/crc32"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

const (
	// A subject's second word is its slot. It comes from the key, so that a consumer can ask for a
	// share of the keys, which the server cannot do by a header.
	keySlots  = limits.NATSKeySlots
	plainSlot = "event" // for events with no key, and for plain clients

	maxConsumerName = limits.NATSMaxConsumerName
)

// names lays out a namespace on the server. It is a stored format. A namespace has no "~" or ".", so
// no two share a name.
type names struct{ namespace string }

func (n names) events() string { return n.namespace }
func (n names) dead() string   { return n.namespace + "~dead" }
func (n names) state() string  { return n.namespace + "~state" }
func (n names) later() string  { return n.namespace + "~later" }

func (n names) isOwn(stream string) bool {
	return stream == n.events() || stream == n.dead() || stream == n.state() || stream == n.later()
}

func (n names) deadSubject(consumer string) string  { return n.dead() + "." + consumer }
func (n names) lockSubject(consumer string) string  { return n.state() + ".lock." + consumer }
func (n names) leaseSubject(consumer string) string { return n.state() + ".lease." + consumer }
func (n names) retryPrefix(consumer string) string  { return n.state() + ".retry." + consumer + "." }

// replaySubject is in the stream of events, where only one consumer's filters match it.
func (n names) replaySubject(consumer string) string { return n.namespace + "~replay." + consumer }

// partitionName gives the first partition the group's own name, so that a member that asks for other
// partitions, or none, meets it.
func partitionName(consumer string, partition int) string {
	if partition == 0 {
		return consumer
	}
	return consumer + "@" + strconv.Itoa(partition)
}

// isPartitionOf reports whether partitionName could have given name.
func isPartitionOf(consumer, name string) bool {
	owner, number, numbered := strings.Cut(name, "@")
	_, err := strconv.Atoi(number)
	return owner == consumer && (!numbered || err == nil)
}

// slotsOf returns the slots of one partition.
func slotsOf(partition, partitions int) (slots []string) {
	if partitions <= 1 {
		return []string{"*"}
	}
	if partition == 0 {
		slots = append(slots, plainSlot)
	}
	for slot := partition; slot < keySlots; slot += partitions {
		slots = append(slots, "k"+strconv.Itoa(slot))
	}
	return slots
}

func slotOf(key string) int { return int(crc32.ChecksumIEEE([]byte(key)) % keySlots) }

// partitionOf returns the partition whose slots have a key's events.
func partitionOf(key string, partitions int) int {
	if key == "" {
		return 0
	}
	return slotOf(key) % partitions
}

func (n names) eventSubjects() []string {
	return slices.Insert(slotSubjects(n.namespace), 1, n.replaySubject("*"))
}

// slotSubjects lists the slots one by one, so that a client that leaves the slot out gets an error.
func slotSubjects(first string) []string {
	subjects := []string{first + "." + plainSlot + ".>"}
	for slot := range keySlots {
		subjects = append(subjects, first+".k"+strconv.Itoa(slot)+".>")
	}
	return subjects
}

var (
	escapeTopic   = strings.NewReplacer("%", "%25", ">", "%3E").Replace
	unescapeTopic = strings.NewReplacer("%25", "%", "%3E", ">").Replace
)

func (n names) subject(m *transport.Message) string {
	slot := plainSlot
	if m.Key != "" {
		slot = "k" + strconv.Itoa(slotOf(m.Key))
	}
	return n.namespace + "." + slot + "." + escapeTopic(m.Topic)
}

// laterSubject is where m waits until it is due.
func (n names) laterSubject(m *transport.Message) string {
	return n.later() + strings.TrimPrefix(n.subject(m), n.namespace)
}

// dueSubject undoes laterSubject. Whatever it is given, it stays in the namespace.
func (n names) dueSubject(later string) string {
	return n.namespace + "." + strings.TrimPrefix(later, n.later()+".")
}

func (n names) topic(subject string) string {
	_, topic, _ := strings.Cut(strings.TrimPrefix(subject, n.namespace+"."), ".")
	if !strings.Contains(topic, "%") { // the replacer would copy it
		return topic
	}
	return unescapeTopic(topic)
}

// filters returns subjects that cover patterns in slots.
func (n names) filters(slots, patterns []string) (subjects []string) {
	escaped := make([]string, len(patterns))
	for i, pattern := range patterns {
		escaped[i] = escapeTopic(pattern)
	}
	widest := filtersOf(escaped...)
	for _, slot := range slots {
		for _, filter := range widest {
			subjects = append(subjects, n.namespace+"."+slot+"."+filter)
		}
	}
	return subjects
}

// filtersOf returns subjects that cover patterns, sorted. NATS's ">" comes last and takes at least one word, so with
// words after a "#" they cover more, and the consumer passes over the excess.
func filtersOf(patterns ...string) []string {
	var all []string
	for _, pattern := range patterns {
		head, tail, hasHash := strings.Cut("."+pattern, ".#")
		if hasHash {
			all = append(all, (head + ".>")[1:])
		}
		if strings.Trim(tail, ".#") == "" && head != "" {
			all = append(all, head[1:])
		}
	}
	slices.Sort(all)
	all = slices.Compact(all)
	// The server refuses filters that contain one another.
	return slices.DeleteFunc(slices.Clone(all), func(narrow string) bool {
		return slices.ContainsFunc(all, func(wide string) bool { return wide != narrow && contains(wide, narrow) })
	})
}

// contains reports whether the filter wide matches every subject that narrow does.
func contains(wide, narrow string) bool {
	for wide != "" && narrow != "" {
		var w, n string
		w, wide, _ = strings.Cut(wide, ".")
		n, narrow, _ = strings.Cut(narrow, ".")
		if w == ">" {
			return true
		}
		if n == ">" || w != "*" && w != n {
			return false
		}
	}
	return wide == narrow
}

// unmixed widens filters until no two part ways at a wildcard, as "a.*" and "a.b.c" do. A server before 2.14
// may refuse those as overlapping, or skip events that they match. The consumer passes over the excess.
func unmixed(filters []string) (apart []string) {
	for _, filter := range filters {
		for i := 0; i < len(apart); i++ {
			if both, mixed := cover(filter, apart[i]); mixed {
				filter, apart, i = both, slices.Delete(apart, i, i+1), -1 // it may now mix with an earlier one
			}
		}
		apart = append(apart, filter)
	}
	return apart
}

// cover returns a filter that contains a and b, if they are the same or part ways at a wildcard.
func cover(a, b string) (both string, mixed bool) {
	words, others := strings.Split(a, "."), strings.Split(b, ".")
	for i := range min(len(words), len(others)) {
		if word, other := words[i], others[i]; word != other {
			return strings.Join(append(words[:i], ">"), "."), word == "*" || word == ">" || other == "*" || other == ">"
		}
	}
	return a, a == b
}

// consumerName returns the name of a group's consumer, or refuses a group whose name would be too long.
func consumerName(group string) (string, error) {
	name := limits.NATSConsumerName(group)
	if len(name) > maxConsumerName {
		return "", fmt.Errorf("%w: group %q is %d bytes as a consumer's name; the limit is %d", transport.ErrPermanent, group, len(name), maxConsumerName)
	}
	return name, nil
}

// groupName undoes consumerName.
func groupName(consumer string) (group string, ok bool) {
	group, _ = url.PathUnescape(strings.NewReplacer("=", "%", "~", ".").Replace(consumer))
	again, _ := consumerName(group)
	return group, group != "" && again == consumer
}
