package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBothWaysApplyEveryEntryInOrder(t *testing.T) {
	for _, gated := range []bool{false, true} {
		var out strings.Builder
		check.OK(t, run(t.Context(), "memory://", gated, &out))
		check.Equal(t, "the report", out.String(), "100 wallets reached version 50: 0 entries came early, and 0 overdrew\n")
	}
}
