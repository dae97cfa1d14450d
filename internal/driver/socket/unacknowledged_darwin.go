package socket

import "golang.org/x/sys/unix"

func unacknowledged(fd uintptr) uint64 {
	n, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NWRITE)
	return uint64(n)
}
