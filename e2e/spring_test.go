package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// Java's names for the classes of payloads.
const (
	javaOrder  = "shop.Spring$Order"
	javaRefund = "shop.Spring$Refund"
	javaString = "java.lang.String"
	javaBytes  = "[B"
)

// typeHeader is where Spring's JSON converter and serializer name a payload's class.
const typeHeader = "__TypeId__"

type refund struct {
	Order string `json:"order"`
}

// command is a request to testdata/Spring.java.
type command struct {
	Op       string `json:"op"`
	Broker   string `json:"broker"`
	Exchange string `json:"exchange"`
	Topic    string `json:"topic"` // or routing key
	Key      string `json:"key"`

	Listener string `json:"listener"` // also its queue or consumer group
	Method   string `json:"method"`   // of the class Listener

	JSON        bool   `json:"json"`        // in place of SimpleMessageConverter, or of Kafka's string serializer
	Compression string `json:"compression"` // a post-processor: gzip or deflate

	Type    string         `json:"type"` // the class of Value, or a Kafka listener's default type
	Value   any            `json:"value"`
	Headers map[string]any `json:"headers"`
}

// received is what one of Spring's listener methods was given.
type received[T any] struct {
	Type    string
	Value   T
	Headers map[string]string
}

// jvm is the one Spring process, which the tests take turns to command. It exits at the end of its input, so it
// cannot outlive the test binary.
var jvm struct {
	sync.Mutex
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
	log check.Log
}

// startSpring has the JVM running. Call it before asking for a broker, so that the two boot side by side.
func startSpring(t *testing.T) {
	t.Helper()
	jars := os.Getenv("HOLDFAST_TEST_SPRING")
	if jars == "" {
		const reason = "needs Spring, and HOLDFAST_TEST_SPRING is unset: run scripts/e2e"
		if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	jvm.Lock()
	defer jvm.Unlock()
	if jvm.cmd != nil {
		return
	}
	cmd := exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xlog:disable",
		"-cp", filepath.Join(jars, "*"), "testdata/Spring.java")
	cmd.Stderr = &jvm.log
	in, err := cmd.StdinPipe()
	check.OK(t, err)
	out, err := cmd.StdoutPipe()
	check.OK(t, err)
	check.OK(t, cmd.Start())
	jvm.cmd, jvm.in, jvm.out = cmd, in, bufio.NewReader(out)
}

func stopSpring(showLog bool) {
	if jvm.cmd == nil {
		return
	}
	_ = jvm.cmd.Process.Kill()
	_ = jvm.cmd.Wait() // it reports the kill
	if showLog {
		fmt.Fprintf(os.Stderr, "The log of Spring:\n%s\n", &jvm.log)
	}
}

// tellSpring runs a command that has no result.
func tellSpring(t *testing.T, op string, c command) {
	t.Helper()
	askSpring[any](t, op, c)
}

func askSpring[T any](t *testing.T, op string, c command) T {
	t.Helper()
	if c.Op = op; c.Headers == nil {
		c.Headers = map[string]any{}
	}
	jvm.Lock()
	defer jvm.Unlock()
	defer time.AfterFunc(patience, func() { _ = jvm.cmd.Process.Kill() }).Stop()
	sendErr := json.NewEncoder(jvm.in).Encode(c)
	line, err := jvm.out.ReadBytes('\n')
	if err := errors.Join(sendErr, err); err != nil {
		t.Fatalf("Spring did not answer %s: %v", op, err)
	}
	var answer struct {
		Result T
		Error  string
	}
	if err := json.Unmarshal(line, &answer); err != nil || answer.Error != "" {
		t.Fatalf("Spring's answer to %s is %s: %v", op, line, err)
	}
	return answer.Result
}

// springReceives returns what a listener has been given, once that is n messages or more.
func springReceives[T any](t *testing.T, listener string, n int) (got []received[T]) {
	t.Helper()
	check.Eventually(t, fmt.Sprintf("Spring receives %d messages", n), func() bool {
		got = askSpring[[]received[T]](t, "received", command{Listener: listener})
		return len(got) >= n
	})
	return got
}
