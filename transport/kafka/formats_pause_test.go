package kafka

import (
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAPauseIsReadAndWrittenAsInVersion1(t *testing.T) {
	for sample, want := range map[string]bool{"paused": true, "resumed": false} {
		group, paused, ok := storedRecord(t, sample, pauseRecord("mail", want)).pause()
		check.Equal(t, "it is about a pause", ok, true)
		check.Equal(t, "its group", group, "mail")
		check.Equal(t, "paused", paused, want)
	}
}

// Members that share no assignor's name cannot be in one group.
func TestAssignorsHaveTheNamesOfVersion1(t *testing.T) {
	check.Sample(t, "assignors", []string{orderedAssignor, unorderedAssignor})
}
