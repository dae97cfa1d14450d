package sagatest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/holdfast/holdfast/eventbus/saga"
)

const maxRuns = 500_000

// EveryOrder makes a new run for each order of the inputs, with each event coming once or twice, and calls
// check at its end. It fails the test with the first order for which check returns an error, or in which an
// event fails and check does not call [Run.Failures]. Orders with fewer duplicates come first. An [Advance]
// is tried in each position too, so timers race with the events.
//
// Four events make 6,384 runs, and five make 291,720. Past 500,000 it fails at once; lower
// [Config.Duplicates] then.
func EveryOrder[S any](t T, s saga.Saga[S], cfg Config, inputs []Input, check func(*Run[S]) error) {
	t.Helper()
	events := 0
	for _, in := range inputs {
		if in.msg != nil {
			events++
		}
	}
	duplicates := events
	if cfg.Duplicates != nil {
		duplicates = min(*cfg.Duplicates, events)
	}
	switch runs := countRuns(len(inputs), events, duplicates); {
	case len(inputs) == 0 || check == nil || duplicates < 0:
		t.Fatalf("sagatest: EveryOrder needs inputs and a check, and Duplicates cannot be negative")
	case runs > maxRuns:
		t.Fatalf("sagatest: %d inputs with up to %d duplicates make %.0f runs, and the limit is %d; lower Config.Duplicates, or give fewer inputs",
			len(inputs), duplicates, runs, maxRuns)
	}
	for extra := range duplicates + 1 {
		err := eachOrder(inputs, extra, nil, func(order []Input) error {
			r, err := open(t, s, cfg)
			if err != nil {
				return err
			}
			if err = r.send(order); err == nil {
				err = check(r)
			}
			if err = errors.Join(err, r.close()); err != nil {
				return fmt.Errorf("in the order %v: %w", order, err)
			}
			return nil
		}, make([]int, len(inputs)))
		if err != nil {
			t.Fatalf("sagatest: %v", err)
		}
	}
}

// countRuns adds up, for each choice of k events that come twice, the orders of all that come.
func countRuns(inputs, events, duplicates int) (runs float64) {
	for k, choices := 0, 1.0; k <= duplicates; k++ {
		runs += choices * math.Gamma(float64(inputs+k+1)) / math.Exp2(float64(k))
		choices *= float64(events-k) / float64(k+1)
	}
	return math.Round(runs)
}

// eachOrder calls try with each way to complete an order that is to have so many more duplicates. sent counts each input in it.
func eachOrder(inputs []Input, duplicates int, order []Input, try func([]Input) error, sent []int) error {
	if duplicates == 0 && !slices.Contains(sent, 0) {
		return try(order)
	}
	for i, in := range inputs {
		if sent[i] == 2 || sent[i] == 1 && (duplicates == 0 || in.msg == nil) {
			continue
		}
		left := duplicates - sent[i]
		sent[i]++
		err := eachOrder(inputs, left, append(order, in), try, sent)
		if sent[i]--; err != nil {
			return err
		}
	}
	return nil
}
