package kafka

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestTwoRebalancesShareEverythingAndNeverHandOverAnOwnedPartition(t *testing.T) {
	check.Seed(t, 500)
	counts := map[string]int32{"a": 1, "b": 4, "c": 7}
	rapid.Check(t, func(t *rapid.T) {
		offers := map[string]offer{}
		for range 6 {
			id, topics := rapid.SampledFrom([]string{"p", "q", "r", "s"}).Draw(t, "member"), map[string]int32{}
			for _, topic := range rapid.SliceOf(rapid.SampledFrom([]string{"a", "b", "c"})).Draw(t, "topics") {
				topics[topic] = counts[topic]
			}
			offers[id] = offer{Topics: topics, owned: offers[id].owned}
			for range 2 {
				shares := assign(offers)
				for id, o := range offers {
					for other, share := range shares {
						if other != id && slices.ContainsFunc(share, func(p partition) bool { return slices.Contains(o.owned, p) }) {
							t.Fatalf("%s got %v while %s owned %v", other, share, id, o.owned)
						}
					}
				}
				for id, o := range offers {
					offers[id] = offer{Topics: o.Topics, owned: shares[id]}
				}
			}
			for topic, count := range counts {
				var loads []int32
				total := int32(0)
				for _, o := range offers {
					if o.Topics[topic] > 0 {
						load := int32(len(slices.DeleteFunc(slices.Clone(o.owned), func(p partition) bool { return p.topic != topic })))
						loads, total = append(loads, load), total+load
					}
				}
				if loads != nil && (total != count || slices.Max(loads)-slices.Min(loads) > 1) {
					t.Fatalf("the %d partitions of %s are shared as %v", count, topic, loads)
				}
			}
		}
	})
}

func TestANeedMovesAPartitionForAsLongAsMembersDiffer(t *testing.T) {
	p, topics := partition{"t", 0}, map[string]int32{"t": 2}
	offers := map[string]offer{
		"first release": {Topics: topics},
		"old":           {Topics: topics, Patterns: []string{"a"}, owned: []partition{p}, Needs: []need{{"t", 0, "b", 5}}},
		"new":           {Topics: topics, Patterns: []string{"t"}, Handles: []string{"b"}},
	}
	owners := func() (ids []string) {
		shares, inForce := assign(offers), needsInForce(offers)
		for id, o := range offers {
			if slices.Contains(shares[id], p) {
				ids = append(ids, id)
			}
			o.owned, o.Needs = shares[id], inForce
			offers[id] = o
		}
		return ids
	}
	check.List(t, "while it drains", owners())
	check.List(t, "afterwards", owners(), "new")
	offers["old"] = offer{Topics: topics, Patterns: []string{"a"}}
	check.List(t, "once the member that yielded is replaced", owners(), "new")

	yielding := offers["new"]
	yielding.Needs = []need{{"t", 0, "a", 7}}
	offers["new"] = yielding
	check.List(t, "while it drains again", owners())
	check.List(t, "after the later need", owners(), "old")
	delete(offers, "new")
	delete(offers, "first release")
	check.List(t, "the needs of members that are alike", needsInForce(offers))
}
