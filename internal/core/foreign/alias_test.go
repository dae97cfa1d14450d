package foreign_test

import (
	"testing"

	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestADeadLettersNamesAreReadAndWrittenAsInVersion1(t *testing.T) {
	const stored = `handled as id "e \"1\"", key "\xff", topic "OrderPlaced": no stock`
	came, handled := foreign.Names{ID: "orders/0/7", Topic: "orders"}, foreign.Names{ID: `e "1"`, Key: "\xff", Topic: "OrderPlaced"}
	check.Equal(t, "the stored cause", foreign.Cause(came, handled, "no stock"), stored)
	check.Equal(t, "the cause of an event that kept its names", foreign.Cause(came, came, "no stock"), "no stock")

	d := transport.Dead{Message: &transport.Message{ID: came.ID, Topic: came.Topic}, Cause: stored}
	foreign.Recall(&d)
	check.Equal(t, "the names", foreign.NamesOf(d.Message), handled)
	check.Equal(t, "the cause", d.Cause, "no stock")
	check.Equal(t, "the broker's topic", d.Message.Headers["original-topic"], came.Topic)
}
