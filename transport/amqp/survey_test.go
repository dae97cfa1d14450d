package amqp

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestQueuesForRoutingKeysAreBoundedAndThePolicyIsNamed(t *testing.T) {
	s := &session{t: &Transport{cfg: Config{Namespace: "shop"}}, survey: newSurvey()}
	s.survey.keysReplaced, s.survey.probedAt = true, time.Now()
	for i := range maxExits + 1 {
		needed, err := s.needsExit(t.Context(), strconv.Itoa(i%maxExits)) // a known key still goes
		check.OK(t, err)
		check.Equal(t, "it needs a queue", needed, true)
	}
	_, err := s.needsExit(t.Context(), "one.more")
	check.Is(t, err, transport.ErrPermanent)
	check.Contains(t, err.Error(), "dead-letter-routing-key", "1000")
}
