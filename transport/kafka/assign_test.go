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
