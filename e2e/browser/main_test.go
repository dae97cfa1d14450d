package browser

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// patience ends a wait that would never end. No test depends on its length.
const patience = 2 * time.Minute

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `directory`")

func TestMain(m *testing.M) { os.Exit(rabbittest.Main(m)) }

// tab is a browser of a test's own. An error in a page's script, and anything that its policy blocks, fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func newTab(t *testing.T) *tab {
	program := os.Getenv("HOLDFAST_TEST_CHROMIUM")
	if program == "" {
		if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
			t.Fatal("HOLDFAST_TEST_CHROMIUM is not set")
		}
		t.Skip("HOLDFAST_TEST_CHROMIUM is not set; scripts/test sets it")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &tab{t, ctx}
	check.OK(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	messages, heard := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(heard)
		for m, err := range messages {
			if err == nil && !strings.Contains(m.Text, "Failed to load resource") && (m.Type == chromedp.ConsoleError || m.Type == chromedp.ConsoleException) {
				t.Errorf("the browser says: %s", m.Text)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); <-heard })
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v, on this page:\n%s", err, b.text("body"))
	}
}

// try evaluates a script. That fails while a page is loading.
func try[T any](b *tab, format string, args ...any) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
}

// await waits until an expression is true.
func (b *tab) await(format string, args ...any) {
	b.t.Helper()
	for giveUp := time.Now().Add(patience); ; <-time.After(50 * time.Millisecond) {
		if ok, _ := try[bool](b, "document.readyState === 'complete' && Boolean("+format+")", args...); ok {
			return
		}
		if time.Now().After(giveUp) {
			b.t.Fatalf("gave up waiting for %s, on this page:\n%s", fmt.Sprintf(format, args...), b.text("body"))
		}
	}
}

func (b *tab) open(address string) { b.t.Helper(); b.do(chromedp.Navigate(address)) }

func (b *tab) address() string { text, _ := try[string](b, "location.href"); return text }

func (b *tab) text(selector string) string {
	text, _ := try[string](b, `document.querySelector(%q)?.innerText.replace(/\s+/g, " ") ?? ""`, selector)
	return text
}

// sees waits, with no reload, until an element has each of parts.
func (b *tab) sees(selector string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		b.await(`document.querySelector(%q)?.innerText.replace(/\s+/g, " ").includes(%q)`, selector, part)
	}
}

// leave does something that loads another page, and waits for that.
func (b *tab) leave(act func()) {
	b.t.Helper()
	b.await("window.left = true")
	act()
	b.await("!window.left")
}

// follow uses the keyboard on the first link or button within an element whose text has label.
func (b *tab) follow(within, label string) {
	b.t.Helper()
	b.leave(func() {
		b.await(`(e => (e?.focus(), e && e === document.activeElement))([...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q)))`,
			within+" :is(a, button)", label)
		b.do(chromedp.KeyEvent("\r"))
	})
}

// search uses the page's shortcut.
func (b *tab) search(text string) {
	b.t.Helper()
	// KeyEvent would type the character even though the page has taken the key.
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	check.OK(b.t, err)
	b.leave(func() { b.do(chromedp.KeyEvent(text + "\r")) })
}

func (b *tab) fill(selector, text string) {
	b.t.Helper()
	b.await(`(e => (e?.focus(), e?.select(), e))(document.querySelector(%q))`, selector)
	b.do(chromedp.KeyEvent(text))
}

func (b *tab) tick(selector string) {
	b.t.Helper()
	b.await(`(e => (e?.focus(), e))(document.querySelector(%q))`, selector)
	b.do(chromedp.KeyEvent(" "))
}

// examine checks what every page must have, on a desk and on a phone, in the light and in the dark.
func (b *tab) examine(name string) {
	b.t.Helper()
	const faults = `[
		document.documentElement.scrollWidth > innerWidth && "it is wider than the screen",
		[...document.querySelectorAll(".card")].some(c => c.scrollWidth > c.clientWidth) && "a card cuts off its content",
		document.querySelectorAll("h1").length !== 1 && "it has no single heading",
		[...document.querySelectorAll("input:not([type=hidden]), select")].some(e => !e.ariaLabel && !e.labels.length) && "a field has no label",
		performance.getEntriesByType("resource").some(r => !r.name.startsWith(new URL(".", location).href)) && "it loads from elsewhere",
	].filter(Boolean).join(", ")`
	backgrounds := map[string]bool{}
	for _, screen := range []struct {
		name, scheme  string
		width, height int64
	}{{"phone", "dark", 375, 740}, {"dark", "dark", 1280, 800}, {"light", "light", 1280, 800}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}}})
		check.OK(b.t, err)
		b.do(chromedp.EmulateViewport(screen.width, screen.height))
		found, err := try[string](b, faults)
		if check.OK(b.t, err); found != "" {
			b.t.Errorf("the page %s on the screen %s: %s", name, screen.name, found)
		}
		colour, _ := try[string](b, "getComputedStyle(document.documentElement).backgroundColor")
		if backgrounds[colour] = true; *screenshots != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			check.OK(b.t, err)
			check.OK(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+screen.name+".png"), picture, 0o644))
		}
	}
	check.Equal(b.t, "the number of colour schemes of "+name, len(backgrounds), 2)
}

// install builds one of the module's programs, and returns its path outside the checkout.
func install(t *testing.T, pkg string) string {
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "install", pkg)
	build.Dir, build.Env = "../..", append(os.Environ(), "GOBIN="+dir)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, filepath.Base(pkg))
}

// start runs a program until the test ends, and returns the address that it prints. It must then end well.
func start(t *testing.T, program string, args ...string) *url.URL {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Dir(program), []string{"TMPDIR=" + t.TempDir()}, t.Output()
	out, err := cmd.StdoutPipe()
	check.OK(t, err)
	check.OK(t, cmd.Start())
	stuck := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	defer stuck.Stop()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		stuck.Reset(patience)
		defer stuck.Stop()
		check.OK(t, cmd.Wait())
	})
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if address := regexp.MustCompile(`http://\S+`).FindString(lines.Text()); address != "" {
			u, err := url.Parse(address)
			check.OK(t, err)
			return u
		}
	}
	t.Fatal("it printed no address")
	return nil
}

const prefix = "/team/ops"

// proxy serves replicas under a prefix that they know nothing of, and sends each request to the next of them.
func proxy(t *testing.T, replicas ...*url.URL) (address string) {
	var turn atomic.Int64
	mux := http.NewServeMux()
	mux.Handle(prefix+"/", http.StripPrefix(prefix, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: replicas[int(turn.Add(1))%len(replicas)].Host})
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + prefix + "/"
}
