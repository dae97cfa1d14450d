package middleware_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestRecoverKeepsThePanicsValueAndStack(t *testing.T) {
	err := middleware.Recover()(func(context.Context, *transport.Message) error { panic(42) })(t.Context(), nil)
	p, ok := errors.AsType[*middleware.PanicError](err)
	check.Equal(t, "is a PanicError of 42", ok && p.Value == 42, true)
	check.Names(t, err, "panic: 42", "recover_test.go")
	check.Is(t, middleware.Recover()(returning(errBoom))(t.Context(), nil), errBoom)
}

func TestRecoverCatchesANilPointerReturnedAsAnError(t *testing.T) {
	err := middleware.Recover()(returning((*strconv.NumError)(nil)))(t.Context(), nil)
	check.Contains(t, middleware.Settlement(err, 1).Cause, "nil pointer dereference")
}
