package handles_test

import (
	"testing"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/driver/handles"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestNoWildcardStandsForAVersion(t *testing.T) {
	second := consume.Versioned("order.placed", 2)
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"#", "order.placed", true},
		{"#", "~video.added", true},
		{"#", second, false},
		{"*.*.placed", second, false},
		{second, second, true},
		{consume.Versioned("#", 2), second, true},
		{consume.Versioned("#", 20), second, false},
		{consume.Versioned("user.*", 2), second, false},
	} {
		check.Equal(t, c.pattern+" for "+c.name, handles.Match([]string{c.pattern}, c.name), c.want)
	}
}
