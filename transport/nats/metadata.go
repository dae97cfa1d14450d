package nats

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// The metadata of a group's consumers is the record of the group. It is a stored format.
const (
	patternsKey   = "holdfast.patterns"   // between spaces
	unboundKey    = "holdfast.unbound"    // the patterns that were taken away, oldest first
	partitionsKey = "holdfast.partitions" // of an ordered group
	streamKey     = "holdfast.stream"     // the joined stream that the group reads
	namespaceKey  = "holdfast.namespace"  // on a joined stream, which several may share

	planKey     = "holdfast.plan"     // of a reshape that is under way, on its keepers
	reshapedKey = "holdfast.reshaped" // the former name of the group, a space, and the ID of that plan
	carriedKey  = "holdfast.carried"  // events up to this sequence may have retry records from before the reshape
)

const maxUnbound = 100

func patternsOf(info *jetstream.ConsumerInfo) []string {
	if info == nil {
		return nil
	}
	return strings.Fields(info.Config.Metadata[patternsKey])
}

// unboundOf leaves out what a member of the first release has bound again.
func unboundOf(info *jetstream.ConsumerInfo) []string {
	if info == nil {
		return nil
	}
	return without(strings.Fields(info.Config.Metadata[unboundKey]), patternsOf(info))
}

func partitionCount(c jetstream.ConsumerConfig) int {
	count, _ := strconv.Atoi(c.Metadata[partitionsKey])
	return count
}

func carriedUpTo(info *jetstream.ConsumerInfo) uint64 {
	sequence, _ := strconv.ParseUint(info.Config.Metadata[carriedKey], 10, 64)
	return sequence
}

// isGroup tells Holdfast's consumers from those of other programs.
func isGroup(c jetstream.ConsumerConfig) bool {
	_, has := c.Metadata[patternsKey]
	return has
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(some, s) })
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// filters returns the subjects by which g's consumer gets the events of patterns.
func (g *group) filters(n names, patterns []string) []string {
	switch {
	case g.joined:
		return filtersOf(patterns...)
	case g.source != "": // it gets only replays
		return nil
	}
	return n.filters(slotsOf(g.partition, g.partitions), patterns)
}

// bind gives config the filters and the metadata for patterns.
func (g *group) bind(s *session, config *jetstream.ConsumerConfig, patterns, unbound []string) {
	filters := g.filters(s.t.names, patterns)
	if !g.joined && isOld(s.conn.ConnectedServerVersion()) {
		filters = unmixed(filters)
	}
	// No filter at all would match everything. A joined stream never has this subject.
	if !g.sub.Ephemeral && !g.joined || len(filters) == 0 {
		filters = append(filters, s.t.names.replaySubject(g.name))
	}
	config.FilterSubject, config.FilterSubjects = "", filters

	metadata := map[string]string{}
	maps.Copy(metadata, config.Metadata)
	set := func(key, value string, applies bool) {
		if delete(metadata, key); applies {
			metadata[key] = value
		}
	}
	unbound = without(unbound, patterns)
	set(patternsKey, strings.Join(patterns, " "), true)
	set(unboundKey, strings.Join(unbound[max(len(unbound)-maxUnbound, 0):], " "), len(unbound) > 0)
	set(partitionsKey, strconv.Itoa(g.partitions), g.partitions > 0)
	set(streamKey, g.source, g.source != "")
	set(namespaceKey, g.namespace, g.joined)
	config.Metadata = metadata
}
