//go:build unix

package faults

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// patience bounds each wait. Only a failing test waits that long.
const patience = 2 * time.Minute

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(specVar); encoded != "" {
		fmt.Fprintln(os.Stderr, playRole(encoded))
		os.Exit(1)
	}
	os.Exit(rabbittest.Main(m))
}
