package middleware

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/holdfast/holdfast/transport"
)

// PanicError is a panic that [Recover] caught.
type PanicError struct {
	Value any
	Stack []byte
}

// Error gives the value and the stack, so that both reach the log and the dead letter.
func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n%s", e.Value, e.Stack) }

// Recover turns a panic into a [*PanicError], which counts as a failed attempt.
func Recover() Handle {
	return func(next transport.Handler) transport.Handler {
		return func(ctx context.Context, m *transport.Message) (err error) {
			defer func() {
				if p := recover(); p != nil {
					err = &PanicError{Value: p, Stack: debug.Stack()}
				}
			}()
			if err = next(ctx, m); err != nil {
				_ = err.Error() // a nil pointer returned as an error panics here, and not in outer middleware
			}
			return err
		}
	}
}
