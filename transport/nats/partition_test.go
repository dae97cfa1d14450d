package nats

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestEveryMemberDealsTheSameEvenShares(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(1, keySlots).Draw(t, "partitions")
		members := rapid.SliceOfNDistinct(rapid.StringMatching("[A-Z]{4}"), 1, 40, rapid.ID).Draw(t, "members")
		owners := deal(partitions, members)
		if other := deal(partitions, rapid.Permutation(members).Draw(t, "as another heard them")); !slices.Equal(owners, other) {
			t.Fatalf("one deals %q and another %q", owners, other)
		}
		has := map[string]int{}
		for _, member := range members {
			has[member] = 0
		}
		for _, owner := range owners {
			has[owner]++
		}
		if shares := slices.Collect(maps.Values(has)); len(has) != len(members) || slices.Max(shares)-slices.Min(shares) > 1 {
			t.Fatalf("the shares are %v", has)
		}
	})
}

func storedAt(sequence uint64, second int64) *natsgo.MsgMetadata {
	return &natsgo.MsgMetadata{Sequence: natsgo.SequencePair{Stream: sequence}, NumDelivered: 1, Timestamp: time.Unix(second, 0)}
}

func TestAShortenedCheckpointCallsNoOpenEventFinished(t *testing.T) {
	t.Parallel()
	var before, after ledger
	before.load(checkpoint{})
	for sequence := range uint64(2 * maxListed) {
		before.begin(storedAt(sequence+1, 1))
	}
	before.finish(2)
	saved := before.save()
	check.Equal(t, "listed", len(saved.Open), maxListed)
	after.load(saved)
	for sequence := range uint64(2 * maxListed) {
		check.Equal(t, "open "+strconv.FormatUint(sequence+1, 10), after.begin(storedAt(sequence+1, 1)), sequence+1 != 2)
	}
}

func TestASequenceThatTheServerUsesAgainIsANewEvent(t *testing.T) {
	t.Parallel()
	var p ledger
	p.load(checkpoint{Through: 9, Time: time.Unix(1, 0), Open: []uint64{5}})
	check.Equal(t, "the old event 4 is open", p.begin(storedAt(4, 1)), false)
	for sequence := uint64(5); sequence < 12; sequence++ {
		check.Equal(t, "a new event is open", p.begin(storedAt(sequence, 2)), true)
	}
}

func TestAServerThatCannotRewindIsRefused(t *testing.T) {
	t.Parallel()
	check.Is(t, checkRewinds("2.12.4"), transport.ErrUnsupported)
	check.OK(t, checkRewinds("2.14.0-RC.1"))
	check.OK(t, checkRewinds("3.0.0"))
}
