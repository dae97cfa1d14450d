//go:build unix

package faults

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// The defaults are the short run. scripts/faults gives those of the full one.
var (
	seedFlag    = flag.Uint64("faults.seed", 1, "picks the order of the faults, their targets and the events' keys")
	eventsFlag  = flag.Int("faults.events", 500, "the least number of accepted events")
	faultsFlag  = flag.Int("faults.count", 0, "the number of faults; 0 is each kind once")
	rateFlag    = flag.Int("faults.rate", 80, "events offered a second, from 40")
	kindsFlag   = flag.String("faults.kinds", "", "only these kinds of fault, comma-separated")
	profileFlag = flag.String("faults.profile", os.Getenv("HOLDFAST_TEST_PROFILE"), "the field conditions: far, thin or hosted")
	kfakeFlag   = flag.Bool("faults.kfake", false, "use kfake in place of Apache Kafka, with the common faults only")
)

// This test is not parallel, and comes before RabbitMQ's: two cores cannot carry both clusters at once.
func TestPromisesHoldOnKafka(t *testing.T) {
	if *kfakeFlag {
		promisesHold(t, startDatabase(t), onKfake(t), commonFaults)
		return
	}
	promisesHold(t, startDatabase(t), onKafka(t), slices.Concat(commonFaults, kafkaFaults))
}

func TestPromisesHoldOnRabbitMQ(t *testing.T) {
	db := startDatabase(t)
	cluster := rabbittest.StartCluster(t, rabbittest.Options{})
	t.Parallel() // only now, since three nodes boot many times slower beside other work
	t.Run("with confirms", func(t *testing.T) {
		promisesHold(t, db, onRabbitMQ(t, cluster), slices.Concat(commonFaults, rabbitFaults))
	})
	if t.Failed() {
		return // the cluster may still be broken
	}
	t.Run("and the ledger fails without them", func(t *testing.T) {
		v := play(t, startDatabase(t), onRabbitMQ(t, cluster), []fault{silentLinks}, settings{seed: *seedFlag, rate: 80, noConfirms: true})
		if len(v.lost) == 0 {
			t.Errorf("the ledger found no loss, only %q", v.problems())
		}
	})
}

func TestPromisesHoldOnNATS(t *testing.T) {
	t.Parallel()
	promisesHold(t, startDatabase(t), onNATS(t), commonFaults)
}

func promisesHold(t *testing.T, db *database, b *broker, kinds []fault) {
	t.Helper()
	if *rateFlag < 40 || *faultsFlag < 0 {
		t.Fatal("the rate must be at least 40, and the number of faults cannot be negative")
	}
	if *kindsFlag != "" {
		kinds = named(t, kinds, strings.Split(*kindsFlag, ","))
	}
	v := play(t, db, b, kinds, settings{seed: *seedFlag, events: *eventsFlag, faults: *faultsFlag, rate: *rateFlag})
	for _, problem := range v.problems() {
		t.Errorf("seed %d: %s", *seedFlag, problem)
	}
}

func named(t *testing.T, kinds []fault, names []string) (chosen []fault) {
	t.Helper()
	for _, name := range names {
		i := slices.IndexFunc(kinds, func(f fault) bool { return f.name == name })
		if i < 0 {
			t.Fatalf("this broker has no fault %q; docs/reference/fault-suite.md lists them", name)
		}
		chosen = append(chosen, kinds[i])
	}
	return chosen
}
