package otel_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestTheExampleAlertsUseOnlyWhatIsEmitted(t *testing.T) {
	_, metrics := emitAll(t)
	known := map[string]bool{}
	for name, m := range metrics { // as the Prometheus exporter names them by default
		name += map[string]string{"s": "_seconds", "By": "_bytes", "1": "_ratio"}[m.Unit] + map[string]string{"counter": "_total"}[m.kind]
		for _, name := range append(keysOf(m.points...), name) {
			known[strings.ReplaceAll(name, ".", "_")] = true
		}
	}
	rules, err := os.ReadFile("../../docs/reference/alerts.yml")
	check.OK(t, err)
	used := regexp.MustCompile(`\b(holdfast|messaging)_\w+`).FindAllString(string(rules), -1)
	check.Equal(t, "whether the rules use any name", len(used) > 0, true)
	for _, name := range used {
		check.Equal(t, "whether "+name+" is a metric or a label", known[name], true)
	}
}
