package kafka

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// spellings returns every string of up to n parts.
func spellings(n int, parts ...string) (all []string) {
	for last := []string{""}; n > 0; n-- {
		var next []string
		for _, s := range last {
			for _, part := range parts {
				next = append(next, s+part)
			}
		}
		all, last = append(all, next...), next
	}
	return all
}

func TestNoTwoNamesShareAKafkaTopicOrGroup(t *testing.T) {
	legal := regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)
	plain := newNames(Config{Namespace: defaultNamespace})
	topics, groups := map[string]string{}, map[string]bool{}
	for _, namespace := range []string{defaultNamespace, "a", "a_", "_"} {
		n := newNames(Config{Namespace: namespace})
		note := func(name, of string, ordinary bool) {
			folded := strings.ReplaceAll(name, "_", ".")
			if rival, taken := topics[folded]; taken || !legal.MatchString(name) {
				t.Fatalf("%q in %q is %q, which is illegal or collides with %q", of, namespace, name, rival)
			}
			topics[folded] = name
			check.Equal(t, name+" matches #", n.holds(name, "#"), ordinary)
			check.Equal(t, name+" matches the default namespace's #", plain.holds(name, "#"), ordinary && namespace == defaultNamespace)
		}
		note(n.bindings(), "bindings", false)
		for _, s := range spellings(4, "a", ".", "_", "5F", "é", "topic", "a__group.") {
			note(n.dead(s), s, false)
			note(n.retry(s, time.Second), s, false)
			check.Equal(t, n.groupID(s)+" is taken", groups[n.groupID(s)], false)
			groups[n.groupID(s)] = true
			if isTopic(s) {
				name, _ := n.topic(s)
				note(name, s, true)
				back, _ := n.plainTopic(name)
				check.Equal(t, "topic", back, s)
			}
		}
	}
	check.Equal(t, "an internal topic matches #", plain.holds("__consumer_offsets", "#"), false)
}

func TestANameThatIsTooLongIsRefused(t *testing.T) {
	n := newNames(Config{Namespace: defaultNamespace})
	_, err := n.topic(strings.Repeat("a", 249))
	check.OK(t, err)
	_, err = n.topic(strings.Repeat("a", 250))
	check.Names(t, err, "the limit is 249")
	check.Names(t, n.checkSubscription(transport.Subscription{Group: strings.Repeat(":", 60)}), "group", "the limit is 249")
}

func TestPatternsOverlapIfSomeTopicMatchesBoth(t *testing.T) {
	patterns, topics := spellings(3, ".a", ".b", ".*", ".#"), spellings(5, ".a", ".b")
	for _, a := range patterns {
		for _, b := range patterns {
			want := false
			for _, topic := range topics {
				want = want || transport.Match(a[1:], topic[1:]) && transport.Match(b[1:], topic[1:])
			}
			check.Equal(t, a+" and "+b, overlap(a[1:], b[1:]), want)
		}
	}
}

func TestOnlyANameThatIsNothingElsesIsARealOne(t *testing.T) {
	n := newNames(Config{Namespace: defaultNamespace, Families: []Family{{"post.*", "all_posts"}}})
	for topic, want := range map[string]bool{
		"order_events": true, "a__b": true, "_schemas": true, "db.public.line_items_": true, "orders": false, "straße_1": false, "all_posts": false,
		"order__5Fevents": false, "holdfast__dead.g": false, "shop__topic.a": false, "shop__groups": false, "__consumer_offsets": false,
	} {
		check.Equal(t, topic+" has a real name", n.realName(topic) == topic, want)
	}
	check.Equal(t, "# matches order_events", n.holds("order_events", "#"), true)
	check.Equal(t, "# matches _schemas", n.holds("_schemas", "#"), false)

	long := strings.Repeat("a_", 124)
	h, err := n.home(long)
	check.OK(t, err)
	check.Equal(t, "the home of a name that is too long to escape", h, home{name: long, existing: true})
}
