package ops

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// A replay is confirmed on a snapshot, and then picks from the broker's dead letters.
func TestASnapshotAndARepairPickTheSameDeadLetters(t *testing.T) {
	at := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	var all []transport.Dead
	var s Snapshot
	for n := range 3000 { // several blocks
		d := transport.Dead{Time: at.Add(time.Duration(n) * time.Second), Attempts: n % 5, Cause: fmt.Sprint([]string{"Timeout ", "token=abc in ", "bad\xff "}[n%3], n, strings.Repeat(".", 100)),
			Message: &transport.Message{ID: fmt.Sprint("id-", n), Topic: fmt.Sprint("order.", n%4), Key: strconv.Itoa(n % 7), Body: fmt.Appendf(nil, `{"n":%d}`, n)}}
		all = append(all, d)
		s.add(Viewer{}.Letter(d), false)
	}
	causes, _ := s.Causes()
	for want, sel := range map[int]Selection{
		3000: {}, 1000: {CauseID: causes[1].ID}, 250: {CauseID: causes[0].ID, Topic: "*.1"}, 0: {Text: "abc"}, 111: {Text: "ID-29"},
		11: {Since: at.Add(10 * time.Second), Through: at.Add(20 * time.Second)}, 2: {Letters: []Fingerprint{Viewer{}.Letter(all[4]).Fingerprint, Viewer{}.Letter(all[2999]).Fingerprint}},
	} {
		var picked []transport.Dead
		for _, d := range all {
			if sel.Picks(Viewer{})(d) {
				picked = append(picked, d)
			}
		}
		found := s.Find(sel, 1, 5000)
		check.List(t, fmt.Sprintf("the counts of %+v", sel), []int{len(picked), found.Count, len(found.Rows)}, want, want, max(want-1, 0))
		for i, row := range found.Rows {
			check.Equal(t, "a row", row.Message.ID, picked[want-2-i].Message.ID)
		}
	}
	row, _, whole := s.Letter(Viewer{}.Letter(all[1501]).Fingerprint)
	check.Equal(t, "a letter", fmt.Sprintf("%t %s %.24s %d", whole, row.Message.Body, row.Cause, row.Attempts), `true {"n":1501} token=[redacted] in 1501 1`)
}

func TestASnapshotStaysWithinItsBoundsAndStillCountsAll(t *testing.T) {
	s := Snapshot{latecomers: map[Fingerprint][]byte{}}
	noise := func(size int) []byte { b := make([]byte, size); rand.Read(b); return b }
	const n = 20_000
	for i := range n {
		s.add(Letter{Fingerprint: Fingerprint{byte(i), byte(i >> 8)}, CauseID: "c", Dead: transport.Dead{Message: &transport.Message{Key: string(noise(1000)), Body: noise(1000)}}}, i == 9000)
	}
	if s.bytes() > maxRowBytes+maxBodyBytes+2<<20 || s.Listed() == n {
		t.Errorf("it has %d bytes, and lists %d", s.bytes(), s.Listed())
	}
	check.Equal(t, "the count of the cause", s.Find(Selection{CauseID: "c"}, 0, 1).Count, n)
	for i, want := range map[int]bool{0: true, 9000: true, 9001: false} {
		_, found, whole := s.Letter(Fingerprint{byte(i), byte(i >> 8)})
		check.List(t, fmt.Sprint("whether letter ", i, " is found, and whole"), []bool{found, whole}, true, want)
	}
}
