package amqp_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

// everyTopic is long enough, and has words enough, to tell any two patterns of three words apart.
func everyTopic() []string {
	topics := []string{"a", "b", "c"}
	for i := 0; strings.Count(topics[i], ".") < 5; i++ {
		topics = append(topics, topics[i]+".a", topics[i]+".b", topics[i]+".c")
	}
	return topics
}

func TestOverlapAndCoversAgreeWithMatch(t *testing.T) {
	check.Seed(t, 1000)
	topics, words := everyTopic(), rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "#"}), 1, 3)
	rapid.Check(t, func(t *rapid.T) {
		a, b := words.Draw(t, "a"), words.Draw(t, "b")
		outer, inner := strings.Join(a, "."), strings.Join(b, ".")
		var both, innerOnly bool
		for topic := range slices.Values(topics) {
			if transport.Match(inner, topic) {
				also := transport.Match(outer, topic)
				both, innerOnly = both || also, innerOnly || !also
			}
		}
		if amqp.Overlap(a, b) != both {
			t.Fatalf("%s and %s share a topic: %t, but overlap says otherwise", outer, inner, both)
		}
		if amqp.Covers(outer, inner) && innerOnly {
			t.Fatalf("%s is said to cover %s", outer, inner)
		}
	})
}
