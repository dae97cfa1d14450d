// Package handles reads what a member tells its group that it handles.
package handles

import (
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/transport"
)

// Match reports whether a member with these patterns takes what [transport.Yielder.Coverage] is asked about. That is a topic,
// or a version of one, as in "~v2.order.placed". No wildcard stands for the version.
func Match(patterns []string, name string) bool {
	word, _, _ := strings.Cut(name, ".")
	if number, ok := strings.CutPrefix(word, "~v"); !ok || number == "" || strings.Trim(number, "0123456789") != "" {
		return match.Any(patterns, name)
	}
	return slices.ContainsFunc(patterns, func(p string) bool {
		first, _, _ := strings.Cut(p, ".")
		return first == word && transport.Match(p, name)
	})
}
