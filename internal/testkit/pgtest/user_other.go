//go:build !unix

package pgtest

import (
	"errors"
	"syscall"
)

// These only let tests compile, and skip: servers need a Unix.

func detached() *syscall.SysProcAttr { return nil }

func unprivileged(...string) (*syscall.SysProcAttr, error) { return nil, errors.ErrUnsupported }
