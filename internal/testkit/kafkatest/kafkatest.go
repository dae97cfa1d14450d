// Package kafkatest runs private Apache Kafka clusters for tests, on loopback only, and kfake for those
// that script a broker's answers.
//
// HOLDFAST_TEST_KAFKA names the directory of Kafka's jars, and java must be on PATH; scripts/test
// arranges both. Without the variable, a test that needs Apache Kafka is skipped and any other gets
// kfake. If HOLDFAST_TEST_NO_SKIP is 1, both fail instead.
package kafkatest

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

const jarsVar = "HOLDFAST_TEST_KAFKA"

// Options describes a cluster.
type Options struct {
	// Nodes is how many brokers there are. Unset is 1. With 3 or more, min.insync.replicas is 2.
	Nodes int

	// Secure adds an authorizer, and the listeners of [Security]. Clients with no login may do anything.
	Secure bool

	// Optimized leaves the JVM its optimizing compiler, for benchmarks. It starts more slowly.
	Optimized bool

	// Config is more lines of server.properties. They win over the defaults.
	Config string
}

var shared struct {
	once    sync.Once
	cluster *Cluster
	err     error
}

// Tests is a test binary's tests, such as a *testing.M.
type Tests interface{ Run() int }

// Around returns tests that stop the shared cluster when they end. They leave no goroutine, so a leak
// check can follow them.
func Around(tests Tests) Tests { return around{tests} }

type around struct{ tests Tests }

func (a around) Run() int {
	code := a.tests.Run()
	if shared.cluster != nil {
		if err := shared.cluster.close(); err != nil {
			fmt.Fprintln(os.Stderr, "kafkatest:", err)
			return 1
		}
	}
	return code
}

// Shared returns the test binary's common cluster: one secure node, which starts on first use. It keeps
// its topics, so use a [Namespace]. A test that stops a node should Start its own.
func Shared(tb testing.TB) *Cluster {
	tb.Helper()
	jars := Jars(tb)
	shared.once.Do(func() { shared.cluster, shared.err = newCluster(jars, Options{Secure: true}) })
	check.OK(tb, shared.err)
	return shared.cluster
}

// Start returns a new cluster that is ready for use. It is removed when the test ends.
func Start(tb testing.TB, o Options) *Cluster {
	tb.Helper()
	c, err := newCluster(Jars(tb), o)
	check.OK(tb, err)
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(c.logTails())
		}
		check.OK(tb, c.close())
	})
	return c
}

// Any returns links of the test's own to the shared cluster or, with no Apache Kafka, to a new fake one.
func Any(tb testing.TB) Links {
	tb.Helper()
	if !Wanted() {
		return StartFake(tb, FakeOptions{}).Links
	}
	return Shared(tb).Links(tb)
}

// Wanted reports whether tests that kfake could serve should run on Apache Kafka.
func Wanted() bool { return os.Getenv(jarsVar) != "" || noSkip() }

// Namespace returns a namespace that no other test has.
func Namespace() string { return "test-" + strings.ToLower(rand.Text()[:10]) }

// Jars returns the directory of Kafka's jars, which has its Java client too.
func Jars(tb testing.TB) string {
	tb.Helper()
	jars := os.Getenv(jarsVar)
	if jars == "" {
		skip(tb, "needs Apache Kafka, and "+jarsVar+" is unset")
	}
	return jars
}

// Kcat returns the path of kcat.
func Kcat(tb testing.TB) string {
	tb.Helper()
	path, err := exec.LookPath("kcat")
	if err != nil {
		skip(tb, "needs kcat, which is not on PATH")
	}
	return path
}

func noSkip() bool { return os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" }

func skip(tb testing.TB, reason string) {
	tb.Helper()
	if reason += ": run scripts/test"; noSkip() {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}
