// Package match compares a topic with a list of patterns.
package match

import (
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// Any reports whether topic matches one of the patterns.
func Any(patterns []string, topic string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return transport.Match(p, topic) })
}
