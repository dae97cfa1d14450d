package bench

import (
	"bufio"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/release"
)

var (
	groups  = flag.Int("groups", 500, "how many groups BenchmarkConsole shows")
	letters = flag.Int("letters", 200_000, "how many dead letters one of them has")
)

const consoleToken = "the-benchmarks-own-token"

// BenchmarkConsole asks the command for each of its pages of the broker, in turn and without a pause, while it counts the groups
// and scans the dead letters twice.
func BenchmarkConsole(b *testing.B) {
	command := filepath.Join(b.TempDir(), "holdfast")
	release.Go(b, "../cmd/holdfast", "build", "-o", command, ".")
	headings := []string{"All groups counted", "First scan", "Median page", "Slowest page", "Peak memory"}
	onEachBroker(b, headings, func(b *testing.B, r remote) []string {
		populate(b, r)
		c := startConsole(b, command, r.url)
		var counted, scanned time.Duration
		began, total := time.Now(), withCommas(*letters)
		for scans, scanning, progress := 0, true, false; scans < 2; {
			if overview := c.get(""); counted == 0 && strings.Contains(overview, "of "+withCommas(*groups)+" groups") && !strings.Contains(overview, "not counted yet") {
				counted = time.Since(began)
			}
			page := c.get("dead?group=failing")
			was := scanning
			scanning = strings.Contains(page, `id="scan"`) || !strings.Contains(page, total+" dead letters</h2>")
			if progress = progress || strings.Contains(page, " of "+total+" dead letters read"); was && !scanning {
				if scans++; scanned == 0 {
					scanned = time.Since(began)
				}
			}
			if !scanning && scans == 1 && counted > 0 {
				c.ask(http.MethodPost, "scan?group=failing")
				scanning = *letters < 10_000 // a small scan ends within that request
			}
			if letter := regexp.MustCompile(`letter\?[^"]*`).FindString(page); letter != "" {
				c.get(html.UnescapeString(letter))
			}
			for _, other := range []string{"?q=group-4", "dead", "map", "replays", "dead?group=failing&page=2000", "dead?group=failing&q=Customer+77", "confirm?do=replay&group=failing&topic=bad"} {
				c.get(other)
			}
			if scans > 0 && !progress && scanned > 5*time.Second {
				b.Fatal("no page showed how far the scan was")
			}
			if time.Since(began) > 30*time.Minute {
				b.Fatal("the scans did not end:\n", page)
			}
		}
		slices.Sort(c.times)
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid))
		must(b, err)
		kibibytes, _ := strconv.Atoi(string(highWater.FindSubmatch(status)[1]))
		b.Logf("%d pages; the slowest was %s", len(c.times), c.slowest)
		return []string{
			counted.Round(time.Second).String(), scanned.Round(time.Second).String(),
			c.times[len(c.times)/2].Round(time.Millisecond).String(), c.times[len(c.times)-1].Round(time.Millisecond).String(), mebibytes(float64(kibibytes << 10)),
		}
	})
}

func withCommas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

// populate leaves groups with no members, and events of 1 KB in the dead letters of one.
func populate(b *testing.B, r remote) {
	bus, closeBus, err := openURL(r.url)
	must(b, err)
	defer closeBus()
	var joining errgroup.Group
	joining.SetLimit(16)
	for n := range *groups - 1 {
		joining.Go(func() error {
			s := eventbus.Subscription{Group: fmt.Sprint("group-", n), Topics: []string{fmt.Sprint("topic.", n%100)}, Retry: eventbus.RetryPolicy{Retries: new(0)}}
			c, err := bus.Subscribe(b.Context(), s, func(context.Context, *eventbus.Message) error { return nil })
			if err != nil {
				return err
			}
			return c.Stop(b.Context())
		})
	}
	must(b, joining.Wait())
	_, err = bus.Subscribe(b.Context(), eventbus.Subscription{Group: "failing", Topics: []string{"bad"}, Concurrency: 64}, func(_ context.Context, m *eventbus.Message) error {
		return eventbus.Permanent(fmt.Errorf("customer %s: call the %s service for %s: connection refused", m.Key, strings.Repeat("x", len(m.Key)), m.ID))
	})
	must(b, err)
	const batch = 500
	for sent := 0; sent < *letters; sent += batch {
		var msgs []*eventbus.Message
		for n := sent; n < min(sent+batch, *letters); n++ {
			body := fmt.Appendf(nil, `{"order":%d,"reference":%q,"password":%q,"note":%q}`, n, rand.Text(), rand.Text(), strings.Repeat("Leave it at the door. ", 40))
			msgs = append(msgs, &eventbus.Message{Topic: "bad", Key: strconv.Itoa(n), Body: body})
		}
		must(b, bus.Publish(eventbus.Confirmed(b.Context()), msgs...))
		check.Eventually(b, "they die", func() bool { return bus.Stats().DeadLettered >= int64(sent-4*batch) })
	}
	check.Eventually(b, "all have died", func() bool { return bus.Stats().DeadLettered == int64(*letters) })
}

type consoleProcess struct {
	b       *testing.B
	pid     int
	address string
	times   []time.Duration
	slowest string
	longest time.Duration
}

func startConsole(b *testing.B, command, url string) *consoleProcess {
	cmd := exec.Command(command, "console", "--listen", "0", "--url", url, "--allow-changes")
	cmd.Env, cmd.Stderr = []string{"HOLDFAST_CONSOLE_TOKEN=" + consoleToken}, os.Stderr
	out, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	address, err := bufio.NewReader(out).ReadString('\n')
	must(b, err)
	return &consoleProcess{b: b, pid: cmd.Process.Pid, address: strings.TrimSpace(address)}
}

func (c *consoleProcess) get(page string) string {
	began := time.Now()
	text := c.ask(http.MethodGet, page)
	took := time.Since(began)
	if c.times = append(c.times, took); took > c.longest {
		c.longest, c.slowest = took, page
	}
	if strings.Contains(text, "<tbody>") && page != "replays" && !strings.Contains(text, `class="age"`) && !strings.Contains(text, "not counted yet") {
		c.b.Fatalf("%q does not say how old it is", page)
	}
	return text
}

func (c *consoleProcess) ask(method, page string) string {
	request, err := http.NewRequestWithContext(c.b.Context(), method, c.address+page, nil)
	must(c.b, err)
	request.Header.Set("Authorization", "Bearer "+consoleToken)
	response, err := http.DefaultClient.Do(request)
	must(c.b, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if must(c.b, err); response.StatusCode != http.StatusOK {
		c.b.Fatalf("%q has the status %d:\n%s", page, response.StatusCode, text)
	}
	return string(text)
}
