package event

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestTheTimeInAStoredIDIsReadAndWrittenAsInVersion1(t *testing.T) {
	const stored = "019c21ac-e9cb-76f8-956b-3c4d5e6f7081"
	at := time.Date(2026, 2, 3, 4, 5, 6, 123456789, time.UTC)
	check.Equal(t, "the time", TimeInID(stored), at)
	check.Equal(t, "all before the random bits", idAt(at)[:21], stored[:21])
	check.Equal(t, "the time in a new one", TimeInID(idAt(at)), at)
}
