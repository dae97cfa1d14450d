package transport_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestWildcardsStandForWholeWords(t *testing.T) {
	for _, c := range []struct {
		pattern, topic string
		want           bool
	}{
		{"user.created", "user.created", true},
		{"user", "users", false},
		{"user.*", "user.created", true},
		{"user.*", "user", false},
		{"user.*", "user.a.b", false},
		{"user.#", "user", true},
		{"#.b.c", "b.b.c", true},
		{strings.Repeat("#.a.", 60) + "b", strings.Repeat("a.", 120) + "c", false}, // naive backtracking never ends
	} {
		check.Equal(t, c.pattern+" on "+c.topic, transport.Match(c.pattern, c.topic), c.want)
	}
}

func TestMatchAgreesWithItsDefinition(t *testing.T) {
	check.Seed(t, 10_000)
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", "*", "#"}), 1, 6).Draw(t, "pattern")
		topic := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab"}), 1, 7).Draw(t, "topic")
		if got := transport.Match(strings.Join(pattern, "."), strings.Join(topic, ".")); got != matches(pattern, topic) {
			t.Fatalf("Match(%q, %q) is %v", pattern, topic, got)
		}
	})
}

func matches(pattern, topic []string) bool {
	switch {
	case len(pattern) == 0:
		return len(topic) == 0
	case pattern[0] == "#":
		return matches(pattern[1:], topic) || len(topic) > 0 && matches(pattern, topic[1:])
	}
	return len(topic) > 0 && (pattern[0] == "*" || pattern[0] == topic[0]) && matches(pattern[1:], topic[1:])
}
