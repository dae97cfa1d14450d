package ops

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// Selection picks the dead letters that match every field that is set. It sees only what may be shown, so no search can
// guess at a secret.
type Selection struct {
	Letters []Fingerprint
	CauseID string

	// Topic is a topic or a pattern.
	Topic string

	// Text is a part of the ID, the key, the topic or the cause, in any letter case.
	Text string

	// Since and Through bound when the event was dead-lettered, and are both included.
	Since, Through time.Time
}

// Picks returns s as the test of a [Repair].
func (s Selection) Picks(v Viewer) func(transport.Dead) bool {
	return func(d transport.Dead) bool {
		if !s.covers(d.Time) {
			return false
		}
		l := Letter{Dead: d}
		if s.CauseID != "" || s.Text != "" || len(s.Letters) > 0 {
			l = v.Letter(d)
		}
		return s.lists(l.Fingerprint) && s.hasCause(l.CauseID) && s.matches(l.Message.ID, l.Message.Topic, l.Message.Key, Shorten(l.Cause, maxCauseLength))
	}
}

func (s Selection) covers(t time.Time) bool {
	return !t.Before(s.Since) && (s.Through.IsZero() || !t.After(s.Through))
}

func (s Selection) lists(f Fingerprint) bool {
	return len(s.Letters) == 0 || slices.Contains(s.Letters, f)
}

func (s Selection) hasCause(id string) bool { return s.CauseID == "" || s.CauseID == id }

// matches tests the topic and the text.
func (s Selection) matches(id, topic, key, cause string) bool {
	has := Mentioning(s.Text)
	return (s.Topic == "" || transport.Match(s.Topic, topic)) && (has(id) || has(key) || has(topic) || has(cause))
}
