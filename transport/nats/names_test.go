package nats

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestFiltersCoverTheirPatternsAndTopicsSurviveTheirSubjects(t *testing.T) {
	t.Parallel()
	words := func(from ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(from), 1, 4), func(w []string) string { return strings.Join(w, ".") })
	}
	rapid.Check(t, func(t *rapid.T) {
		n := names{"ns"}
		patterns := rapid.SliceOfN(words("a", ">", "%3E", "*", "#"), 1, 4).Draw(t, "patterns")
		m := &transport.Message{Topic: words("a", ">", "%3E").Draw(t, "topic"), Key: rapid.String().Draw(t, "key")}
		subject := n.subject(m)
		if got := n.topic(subject); got != m.Topic || !server.IsValidLiteralSubject(subject) {
			t.Fatalf("subject %q gives the topic %q", subject, got)
		}
		wanted := slices.ContainsFunc(patterns, func(p string) bool { return transport.Match(p, m.Topic) })
		partitions, covering := rapid.IntRange(1, keySlots).Draw(t, "partitions"), 0
		for p := range partitions {
			if slices.ContainsFunc(n.filters(slotsOf(p, partitions), patterns), func(f string) bool { return server.SubjectMatchesFilter(subject, f) }) {
				covering++
			}
		}
		if covering > 1 || wanted && covering == 0 {
			t.Fatalf("%d partitions cover %q", covering, subject)
		}
	})
}

// SubjectsCollide is the rule by which nats-server 2.10 refuses a consumer's filters.
func TestWidenedFiltersLoseNothingAndSuitAnOlderServer(t *testing.T) {
	t.Parallel()
	check.List(t, "filters with which 2.10.29 skips events", unmixed([]string{"ns.*.*", "ns.*.a.>"}), "ns.*.>")
	check.List(t, "filters that need no change", unmixed([]string{"ns.*.a", "ns.*.a.>", "ns.*.b.*"}), "ns.*.a", "ns.*.a.>", "ns.*.b.*")
	pattern := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "#"}), 1, 4), func(w []string) string { return strings.Join(w, ".") })
	rapid.Check(t, func(t *rapid.T) {
		filters := names{"ns"}.filters(slotsOf(0, 0), rapid.SliceOfN(pattern, 1, 8).Draw(t, "patterns"))
		apart := unmixed(filters)
		for _, filter := range filters {
			if !slices.ContainsFunc(apart, func(wide string) bool { return contains(wide, filter) }) {
				t.Fatalf("%q leave out %q", apart, filter)
			}
		}
		for i, filter := range apart {
			if slices.ContainsFunc(apart[:i], func(other string) bool { return server.SubjectsCollide(filter, other) }) {
				t.Fatalf("%q overlap", apart)
			}
		}
	})
}
