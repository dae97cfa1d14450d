//go:build !unix

package sandbox

import "syscall"

// inGroup only lets tests compile, and skip: nodes need a Unix.
func inGroup(int) *syscall.SysProcAttr { return nil }
