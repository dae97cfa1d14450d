package transport_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestOnlyACertainFailureCannotHaveArrived(t *testing.T) {
	notSent := errors.Join(transport.ErrUnavailable, transport.ErrNotSent)
	for _, c := range []struct {
		err  error
		want bool
	}{
		{nil, false},
		{notSent, false},
		{transport.ErrPermanent, false},
		{transport.ErrUnsupported, false},
		{transport.ErrUnavailable, true},
		{transport.ErrQuota, true},
		{io.EOF, true},
		{&transport.BatchError{Errs: []error{nil, notSent}}, false},
		{&transport.BatchError{Errs: []error{notSent, transport.ErrUnavailable}}, true},
	} {
		check.Equal(t, fmt.Sprint(c.err), transport.MayHaveArrived(c.err), c.want)
	}
}

func TestOutcomesUndoesJoinOutcomes(t *testing.T) {
	for _, errs := range [][]error{{}, {nil, nil}, {io.EOF}, {nil, io.EOF, transport.ErrQuota}} {
		check.List(t, "outcomes", transport.Outcomes(transport.JoinOutcomes(errs), len(errs)), errs...)
	}
	check.OK(t, transport.JoinOutcomes([]error{nil, nil}))
	check.Equal(t, "one failure", transport.JoinOutcomes([]error{io.EOF}), io.EOF)
}

func TestAnyOtherErrorIsTheOutcomeOfEveryMessage(t *testing.T) {
	for _, err := range []error{io.EOF, &transport.BatchError{Errs: []error{nil, io.EOF, nil}}} {
		check.List(t, "outcomes", transport.Outcomes(err, 2), err, err)
	}
}

func TestABatchErrorMatchesEachFailureAndQuotesTheFirst(t *testing.T) {
	err := transport.JoinOutcomes([]error{nil, transport.ErrQuota, transport.ErrPermanent})
	check.Is(t, err, transport.ErrQuota, transport.ErrPermanent)
	check.Names(t, err, "2 of 3 messages failed, first at index 1: quota exceeded")
}
