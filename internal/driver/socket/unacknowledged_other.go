//go:build !linux && !darwin

package socket

func unacknowledged(uintptr) uint64 { return 0 }
