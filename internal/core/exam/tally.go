package exam

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// Tally gathers findings about a broker's settings. One that holds for many objects is given once.
type Tally struct {
	order   []transport.Finding
	objects map[transport.Finding][]string
}

// Add records f, which holds for object if that is set. The check is [Settings] unless f names another.
func (t *Tally) Add(object string, f transport.Finding) {
	if f.Check == "" {
		f.Check = Settings
	}
	if t.objects == nil {
		t.objects = map[transport.Finding][]string{}
	}
	objects, known := t.objects[f]
	if !known {
		t.order = append(t.order, f)
	}
	if object != "" {
		objects = append(objects, object)
	}
	t.objects[f] = objects
}

// Unseen records what could not be looked at, and why.
func (t *Tally) Unseen(what string, err error) {
	t.Add("", transport.Finding{Verdict: transport.Unseen, Detail: fmt.Sprintf("%s: %v", what, err)})
}

// Pass records that check passed, unless it has failed.
func (t *Tally) Pass(check, format string, args ...any) {
	if !t.Failed(check) {
		t.Add("", transport.Finding{Check: check, Verdict: transport.Passed, Detail: fmt.Sprintf(format, args...)})
	}
}

// Failed reports whether check has failed.
func (t *Tally) Failed(check string) bool { return t.has(check, transport.Failed) }

// Passed reports whether check has passed.
func (t *Tally) Passed(check string) bool { return t.has(check, transport.Passed) }

func (t *Tally) has(check string, v transport.Verdict) bool {
	return slices.ContainsFunc(t.order, func(f transport.Finding) bool { return f.Check == check && f.Verdict == v })
}

// Findings returns all that was added, each with the objects that it holds for.
func (t *Tally) Findings() (all []transport.Finding) {
	for _, f := range t.order {
		if objects := t.objects[f]; objects != nil {
			f.Detail = Some(slices.Compact(slices.Sorted(slices.Values(objects)))) + ": " + f.Detail
		}
		all = append(all, f)
	}
	return all
}
