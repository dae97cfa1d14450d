package exam

import (
	"fmt"
	"slices"
)

// Tally gathers findings about a broker's settings. One that holds for many objects is given once.
type Tally struct {
	order   []Finding
	objects map[Finding][]string
}

// Add records f, which holds for object if that is set. The check is [Settings] unless f names another.
func (t *Tally) Add(object string, f Finding) {
	if f.Check == "" {
		f.Check = Settings
	}
	if t.objects == nil {
		t.objects = map[Finding][]string{}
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

// Unchecked records what could not be looked at, and why.
func (t *Tally) Unchecked(what string, err error) {
	t.Add("", Finding{Status: Unchecked, Detail: fmt.Sprintf("%s: %v", what, err)})
}

// Pass records that check passed, unless it has failed.
func (t *Tally) Pass(check, format string, args ...any) {
	if !t.Failed(check) {
		t.Add("", Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)})
	}
}

// Failed reports whether check has failed.
func (t *Tally) Failed(check string) bool { return t.has(check, Failed) }

// Passed reports whether check has passed.
func (t *Tally) Passed(check string) bool { return t.has(check, OK) }

func (t *Tally) has(check string, v Status) bool {
	return slices.ContainsFunc(t.order, func(f Finding) bool { return f.Check == check && f.Status == v })
}

// Findings returns all that was added, each with the objects that it holds for.
func (t *Tally) Findings() (all []Finding) {
	for _, f := range t.order {
		if objects := t.objects[f]; objects != nil {
			f.Detail = Some(slices.Compact(slices.Sorted(slices.Values(objects)))) + ": " + f.Detail
		}
		all = append(all, f)
	}
	return all
}
