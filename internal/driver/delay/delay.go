// Package delay rounds delays up to a bounded set of tiers, for brokers that need a queue or topic for
// each: these give up their messages in order, so one can give only one delay. The tiers are part of
// stored names.
package delay

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Max is the longest tier.
const Max = 7 * 24 * time.Hour

var tiers = slices.Concat(
	multiples(time.Millisecond, 10, 25, 50, 100, 150, 200, 250, 300, 400, 500, 750, 1000, 1500),
	multiples(time.Second, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 45, 60, 75, 90, 120, 150),
	multiples(time.Minute, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 45, 60, 90),
	multiples(time.Hour, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48, 72, 120),
	[]time.Duration{Max},
)

func multiples(unit time.Duration, counts ...int) (all []time.Duration) {
	for _, n := range counts {
		all = append(all, time.Duration(n)*unit)
	}
	return all
}

// Tier returns the shortest tier that is at least d.
func Tier(d time.Duration) (time.Duration, error) {
	if d > Max {
		return 0, fmt.Errorf("%w: a delay of %v; the longest is %v", transport.ErrUnsupported, d, Max)
	}
	i, _ := slices.BinarySearch(tiers, d)
	return tiers[i], nil
}
