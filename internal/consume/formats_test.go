package consume

import (
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestTheNotesThatShareARateAreReadAndWrittenAsInVersion1(t *testing.T) {
	var today []string
	for _, own := range []note{{Member: "A", Used: 2}, {Member: "B", Used: 3.5, Hungry: true}, {Member: "A"}} {
		speaker := rate{own: own, say: func(text []byte) { today = append(today, string(text)) }}
		speaker.speak()
	}
	stored := check.Sample(t, "rate", today)

	e := New(Config{Values: t.Context(), Rate: 10})
	for i, share := range []float64{8, 4, 5} { // A takes 2, then B halves the rest, then A has no more work
		e.Hear([]byte(stored[i]))
		check.Equal(t, "the share after "+stored[i], float64(e.rate.bucket.Limit()), share)
	}
}
