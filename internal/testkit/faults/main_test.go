//go:build unix

package faults

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

// patience bounds each wait. Only a failing test waits that long.
const patience = 2 * time.Minute

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(specVar); encoded != "" {
		if err := playRole(encoded); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	os.Exit(rabbittest.Main(kafkatest.Around(m)))
}
