package transport_test

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestAnInvalidSubscriptionIsRefusedByItsField(t *testing.T) {
	all := []string{"#"}
	check.OK(t, transport.Subscription{Group: "mail@user.*", Topics: slices.Repeat(all, 1000), Prefetch: 65535}.Validate())
	check.OK(t, transport.Subscription{Ephemeral: true, Topics: all, Prefetch: 1}.Validate())
	for want, s := range map[string]transport.Subscription{
		"group is empty":             {Topics: all, Prefetch: 1},
		`group "a b" has a space`:    {Group: "a b", Topics: all, Prefetch: 1},
		"ephemeral subscription has": {Group: "g", Ephemeral: true, Topics: all, Prefetch: 1},
		"Topics is empty":            {Group: "g", Prefetch: 1},
		"Topics has 1001 patterns":   {Group: "g", Topics: slices.Repeat(all, 1001), Prefetch: 1},
		`inside the word "b*"`:       {Group: "g", Topics: []string{"#", "a.b*"}, Prefetch: 1},
		"pattern is empty":           {Group: "g", Topics: []string{""}, Prefetch: 1},
		"Prefetch is 0":              {Group: "g", Topics: all},
		"Prefetch is 65536":          {Group: "g", Topics: all, Prefetch: 65536},
	} {
		check.Names(t, s.Validate(), want)
		check.Is(t, s.Validate(), transport.ErrPermanent)
	}
}
