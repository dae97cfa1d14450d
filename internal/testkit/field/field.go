// Package field names the conditions that users run under, so that a test can run under them too.
//
// A test names one profile, as in field.Far.Apply(proxy). The rigs of the transports' tests, and so their
// conformance suites, also run under the one that HOLDFAST_TEST_PROFILE names.
package field

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

// Profile is a set of conditions.
type Profile struct {
	Name string
	Link faultnet.Shape

	// Hosted says that the broker has the policies or the limits that a hosting service sets by default. Each
	// broker's test package says which those are.
	Hosted bool
}

// The profiles.
var (
	Loopback = Profile{Name: "loopback"}
	Far      = Profile{Name: "far", Link: faultnet.Shape{RoundTrip: 40 * time.Millisecond, Jitter: 4 * time.Millisecond, BitsPerSecond: 10e6}}
	Thin     = Profile{Name: "thin", Link: faultnet.Shape{RoundTrip: 40 * time.Millisecond, Jitter: 4 * time.Millisecond, BitsPerSecond: 1e6}}
	Hosted   = Profile{Name: "hosted", Link: faultnet.Shape{RoundTrip: 2 * time.Millisecond, Jitter: time.Millisecond}, Hosted: true}
)

// Named returns the profile of that name. An empty one is Loopback.
func Named(tb testing.TB, name string) Profile {
	tb.Helper()
	var names []string
	for _, p := range []Profile{Loopback, Far, Thin, Hosted} {
		if name == "" || name == p.Name {
			return p
		}
		names = append(names, p.Name)
	}
	tb.Fatalf("field: there is no profile %q, only %s", name, strings.Join(names, ", "))
	return Profile{}
}

// Chosen returns the profile that HOLDFAST_TEST_PROFILE names.
func Chosen(tb testing.TB) Profile {
	tb.Helper()
	return Named(tb, os.Getenv("HOLDFAST_TEST_PROFILE"))
}

// Apply sends the new connections of all the proxies over one wire of the profile's shape, and returns it. For
// Loopback there is none.
func (p Profile) Apply(proxies ...*faultnet.Proxy) (w *faultnet.Wire) {
	if p.Link != (faultnet.Shape{}) {
		w = faultnet.NewWire(p.Link)
	}
	for _, proxy := range proxies {
		proxy.Over(w)
	}
	return w
}
