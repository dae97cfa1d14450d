package ops

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// MaxCauses is how many causes a [Summary] tells apart.
const MaxCauses = 5000

// Cause is the dead letters whose causes differ only in IDs and numbers.
type Cause struct {
	ID, Pattern string
	Count       int
	First, Last time.Time
}

func (c *Cause) add(at time.Time) {
	if c.Count++; c.First.IsZero() || !at.IsZero() && at.Before(c.First) {
		c.First = at
	}
	if at.After(c.Last) {
		c.Last = at
	}
}

// Summary groups dead letters by cause. The zero value is empty.
type Summary struct {
	// Others counts those whose causes came after the first [MaxCauses]. It has no ID.
	Others Cause

	causes []Cause
	places map[string]int // in causes, by ID
}

// Add counts l.
func (s *Summary) Add(l Letter) { s.add(l) }

// add returns the place of l's cause, or -1 for one of the others.
func (s *Summary) add(l Letter) int {
	i, known := s.places[l.CauseID]
	if !known {
		if i = len(s.causes); i == MaxCauses {
			s.Others.add(l.Time)
			return -1
		}
		if s.places == nil {
			s.places = map[string]int{}
		}
		s.causes, s.places[l.CauseID] = append(s.causes, Cause{ID: l.CauseID, Pattern: strings.Clone(l.Pattern)}), i
	}
	s.causes[i].add(l.Time)
	return i
}

// Causes returns them with the most frequent first.
func (s *Summary) Causes() []Cause {
	causes := slices.Clone(s.causes)
	slices.SortStableFunc(causes, func(a, b Cause) int { return cmp.Compare(b.Count, a.Count) })
	return causes
}
