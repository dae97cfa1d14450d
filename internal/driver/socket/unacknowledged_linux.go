package socket

import "golang.org/x/sys/unix"

func unacknowledged(fd uintptr) uint64 {
	n, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
	return uint64(n)
}
