package rabbittest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	scriptsVar = "HOLDFAST_TEST_RABBITMQ"
	noSkipVar  = "HOLDFAST_TEST_NO_SKIP"
)

var skipped struct {
	sync.Mutex
	tests []string
}

func scriptsOrSkip(tb testing.TB) string {
	tb.Helper()
	if dir := os.Getenv(scriptsVar); dir != "" {
		return dir
	}
	const reason = "needs RabbitMQ, and " + scriptsVar + " is unset: run scripts/test"
	if os.Getenv(noSkipVar) == "1" {
		tb.Fatal(reason)
	}
	test, _, _ := strings.Cut(tb.Name(), "/")
	skipped.Lock()
	defer skipped.Unlock()
	if !slices.Contains(skipped.tests, test) {
		skipped.tests = append(skipped.tests, test)
	}
	tb.Skip(reason)
	return ""
}

func reportSkips() {
	skipped.Lock()
	defer skipped.Unlock()
	if len(skipped.tests) == 0 {
		return
	}
	pkg := strings.TrimSuffix(filepath.Base(os.Args[0]), ".test")
	summary := fmt.Sprintf("%s: %d skipped for want of RabbitMQ; scripts/test runs them", pkg, len(skipped.tests))
	fmt.Printf("%s:\n\t%s\n", summary, strings.Join(skipped.tests, "\n\t"))

	// Given a list of packages and no -v, go test discards the output of those
	// that pass. The terminal, if there is one, is the only way past it.
	if testing.Verbose() || stdoutIsTerminal() {
		return
	}
	if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		_, _ = fmt.Fprintln(tty, summary)
		_ = tty.Close()
	}
}

func stdoutIsTerminal() bool {
	info, err := os.Stdout.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
