package event

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAnIDIsAUUIDv7ThatHoldsItsTime(t *testing.T) {
	for _, nanos := range []int{0, 1, 255, 256, 999_999, 123_456_789, 999_999_999} {
		at := time.Date(2026, 2, 3, 4, 5, 6, nanos, time.UTC)
		text := idAt(at)
		id, err := uuid.Parse(text)
		check.OK(t, err)
		check.Equal(t, "version", id.Version(), 7)
		check.Equal(t, "variant", id.Variant(), uuid.RFC4122)
		check.Equal(t, "time", TimeInID(text), at)
		check.Equal(t, "another of the same moment is the same", idAt(at) == text, false)
		check.Equal(t, "a later one sorts after it", idAt(at.Add(1)) > text, true)
	}
	for _, other := range []string{"", "order-7", uuid.NewString(), "0000000z-0000-7000-8000-000000000000"} {
		check.Equal(t, "the time in "+other, TimeInID(other), time.Time{})
	}
}
