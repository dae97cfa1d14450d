package bench

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

var (
	rounds = flag.Int("rounds", 7, "how many turns each contender gets in each row")
	turn   = flag.Duration("turn", time.Second, "how long a contender publishes in one turn")
	soak   = flag.Duration("soak", 0, "how long BenchmarkSoak runs; it is skipped at 0")
	only   = flag.String("only", "", "run only the contenders with these comma-separated `names`, as for a profile")
	chart  = flag.String("chart", "", "write the comparison as an SVG chart to this `file`")
)

// roles are what this binary does in place of the benchmarks, by the environment variable that asks for it.
var roles = map[string]func(){serveVariable: func() { serveNATS(os.Args[1], os.Args[2]) }}

func TestMain(m *testing.M) {
	for variable, play := range roles {
		if os.Getenv(variable) != "" {
			play()
			return
		}
	}
	os.Exit(rabbittest.Main(m))
}

// results are each contender's samples, by round.
type results map[string][]sample

// race gives each contender a turn in each round. The order rotates, so that none always follows another.
func race(b *testing.B, field []contender, do work) results {
	all := results{}
	if *only != "" {
		field = slices.DeleteFunc(slices.Clone(field), func(who contender) bool { return !slices.Contains(strings.Split(*only, ","), who.name) })
	}
	for round := range *rounds {
		for i := range field {
			who := field[(round+i)%len(field)]
			runtime.GC()
			s := runTrial(b, func(t *trial) sample { return do(t, who) })
			all[who.name] = append(all[who.name], s)
			if testing.Verbose() {
				fmt.Printf("round %d, %-10s %+.1f\n", round+1, who.name, s)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	return all
}
