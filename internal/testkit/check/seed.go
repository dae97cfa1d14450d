package check

import (
	"flag"
	"os"
	"strconv"
	"strings"
	"testing"
)

// Seed makes rapid run the same number of the same cases each time, unless its own flags or
// environment variables say otherwise.
func Seed(t testing.TB, checks int) {
	t.Helper()
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"seed": "1", "checks": strconv.Itoa(checks), "nofailfile": "true"} {
		if !given["rapid."+name] && os.Getenv("RAPID_"+strings.ToUpper(name)) == "" {
			OK(t, flag.Lookup("rapid."+name).Value.Set(value))
		}
	}
}
