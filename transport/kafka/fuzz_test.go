package kafka

import (
	"regexp"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func FuzzATopicsNameIsLegalAndItsOwn(f *testing.F) {
	legal := regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
	f.Add("a.b", "a_b")
	f.Add("a__5Fb", "a_b")
	f.Add("a._", "a_.5F")
	f.Add("shop__topic.a", "a")
	f.Fuzz(func(t *testing.T, a, b string) {
		if a != b && collide(escape(a), escape(b)) {
			t.Errorf("Kafka takes %q and %q, as %s and %s, for one", a, b, escape(a), escape(b))
		}
		plain, shop := newNames(Config{Namespace: defaultNamespace}), newNames(Config{Namespace: "shop"})
		for _, n := range [][2]names{{plain, shop}, {shop, plain}} {
			name, err := n[0].topic(a)
			if err != nil || (&transport.Message{Topic: a}).Validate() != nil {
				continue
			}
			check.Equal(t, name+" is legal", legal.MatchString(name), true)
			topic, ours := n[0].plainTopic(name)
			_, theirs := n[1].plainTopic(name)
			check.Equal(t, "the topic", topic, a)
			check.Equal(t, name+" is of its own namespace alone", ours && !theirs, true)
		}
	})
}
