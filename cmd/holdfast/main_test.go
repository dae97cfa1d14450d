package main

import (
	"context"
	"io"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// With this variable set, the test binary is the command.
const asCommand = "HOLDFAST_TEST_AS_COMMAND"

// patience ends a wait that would never end. No test depends on its length.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(rabbittest.Main(kafkatest.Around(sqltest.Tests{M: m})))
}

// command is one run of holdfast.
type command struct {
	t              *testing.T
	stdout, stderr *output
	signal         func(os.Signal)
	status         chan int
}

func newCommand(t *testing.T) *command {
	return &command{t: t, stdout: newOutput(t), stderr: newOutput(t), status: make(chan int, 1)}
}

// startOn runs the command in this process, as a peer of mem.
func startOn(t *testing.T, mem *memory.Transport, stdin io.Reader, args ...string) *command {
	return startIn(t, nil, func() transport.Transport { return mem.Peer() }, stdin, args...)
}

// startIn runs the command in this process, with these variables and this broker.
func startIn(t *testing.T, env map[string]string, connect func() transport.Transport, stdin io.Reader, args ...string) *command {
	c := newCommand(t)
	variables := map[string]string{urlVariable: "memory://"}
	maps.Copy(variables, env)
	ctx, cancel := context.WithCancel(t.Context())
	c.signal = func(os.Signal) { cancel() }
	go func() {
		defer cancel()
		c.status <- run(ctx, process{
			args: args, lookupEnv: lookIn(variables), stdin: stdin, stdout: c.stdout, stderr: c.stderr,
			newTransport: func(brokerFlags) (transport.Transport, error) { return connect(), nil },
		})
	}()
	return c
}

func lookIn(env map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) { value, set := env[name]; return value, set }
}

// spawn runs the command as a process of its own, after adjust, if any, has had its say.
func spawn(t *testing.T, adjust func(*exec.Cmd), args ...string) *command {
	t.Helper()
	c := newCommand(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = []string{asCommand + "=1", "GORACE=atexit_sleep_ms=0"}
	cmd.Stdout, cmd.Stderr = c.stdout, c.stderr
	if adjust != nil {
		adjust(cmd)
	}
	check(t, cmd.Start())
	c.signal = func(s os.Signal) { check(t, cmd.Process.Signal(s)) }
	var waiting sync.WaitGroup
	waiting.Go(func() { _ = cmd.Wait(); c.status <- cmd.ProcessState.ExitCode() })
	t.Cleanup(waiting.Wait)
	return c
}

// ends waits for the command's end, and checks its status and what standard error mentions.
func (c *command) ends(want int, mentions ...string) *command {
	c.t.Helper()
	select {
	case got := <-c.status:
		if got != want {
			c.t.Fatalf("the exit status is %d; want %d. Standard error:\n%s", got, want, c.stderr)
		}
	case <-time.After(patience):
		c.t.Fatalf("the command did not end. Standard error:\n%s", c.stderr)
	}
	for _, text := range mentions {
		if !strings.Contains(c.stderr.String(), text) {
			c.t.Errorf("standard error does not mention %q:\n%s", text, c.stderr)
		}
	}
	return c
}

// prints checks that standard output has each of parts.
func (c *command) prints(parts ...string) *command {
	c.t.Helper()
	for _, text := range parts {
		if !strings.Contains(c.stdout.String(), text) {
			c.t.Errorf("standard output does not have %q:\n%s", text, c.stdout)
		}
	}
	return c
}

// omits checks that neither output has any of parts.
func (c *command) omits(parts ...string) *command {
	c.t.Helper()
	for _, text := range parts {
		if all := c.stdout.String() + c.stderr.String(); strings.Contains(all, text) {
			c.t.Errorf("the output has %q:\n%s", text, all)
		}
	}
	return c
}

// output collects what is written to it.
type output struct {
	t     *testing.T
	grown chan struct{}
	mu    sync.Mutex
	text  strings.Builder
}

func newOutput(t *testing.T) *output { return &output{t: t, grown: make(chan struct{}, 1)} }

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.grown <- struct{}{}:
	default:
	}
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) await(text string) {
	o.t.Helper()
	for giveUp := time.After(patience); !strings.Contains(o.String(), text); {
		select {
		case <-o.grown:
		case <-giveUp:
			o.t.Fatalf("%q never came in:\n%.2000s", text, o)
		}
	}
}

// group collects every event of a broker.
type group struct {
	t        *testing.T
	consumer transport.Consumer
}

func join(t *testing.T, s transport.Subscriber) group {
	t.Helper()
	c, err := s.Subscribe(t.Context(), transport.Subscription{Group: "test", Topics: []string{"#"}, Prefetch: 1000})
	check(t, err)
	return group{t, c}
}

func (g group) next() *transport.Message {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	defer cancel()
	d, err := g.consumer.Receive(ctx)
	check(g.t, err)
	check(g.t, d.Settle(ctx, transport.Settlement{Action: transport.Ack}))
	return d.Message
}

func (g group) gets(bodies ...string) {
	g.t.Helper()
	for _, want := range bodies {
		if got := string(g.next().Body); got != want {
			g.t.Fatalf("got the event %.60q (%d bytes); want %.60q (%d bytes)", got, len(got), want, len(want))
		}
	}
}

func newMemory(t *testing.T, cfg memory.Config) *memory.Transport {
	t.Helper()
	mem, err := memory.New(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, mem.Close(context.Background())) })
	return mem
}

func write(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	check(t, err)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
