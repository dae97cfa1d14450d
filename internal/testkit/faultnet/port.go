package faultnet

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// These ports lie below the default ephemeral range of Linux (32768) and macOS
// (49152), so no outgoing connection and no listener on port 0 is given one.
const (
	firstPort = 20000
	portCount = 12000
)

// kept holds FreePort's claims, which the garbage collector would otherwise close.
var kept struct {
	sync.Mutex
	claims []net.PacketConn
}

// FreePort returns an unused loopback TCP port. Until this process ends, no
// other call of FreePort or DeadAddr, in any process, returns the same one, so
// a server may bind it late, or again after a restart.
func FreePort() (int, error) {
	port, claim, err := claimPort()
	if err != nil {
		return 0, err
	}
	kept.Lock()
	defer kept.Unlock()
	kept.claims = append(kept.claims, claim)
	return port, nil
}

// DeadAddr returns a loopback host:port that refuses connections. It is
// reserved like a FreePort, but only until the test ends.
func DeadAddr(tb testing.TB) string {
	tb.Helper()
	port, claim, err := claimPort()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = claim.Close() })
	return loopback(port)
}

func claimPort() (port int, claim net.PacketConn, err error) {
	start := rand.N(portCount)
	for i := range portCount {
		port = firstPort + (start+i)%portCount
		if claim, err = tryClaim(port); err == nil {
			return port, claim, nil
		}
	}
	return 0, nil, fmt.Errorf("faultnet: no free port: %w", err)
}

// tryClaim binds the UDP port of the same number as a lock: it holds across
// processes, leaves the TCP port free, and cannot outlive its owner.
func tryClaim(port int) (net.PacketConn, error) {
	claim, err := net.ListenPacket("udp", loopback(port))
	if err != nil {
		return nil, err
	}
	if err := TryBind(port); err != nil {
		_ = claim.Close()
		return nil, err
	}
	return claim, nil
}

// TryBind returns nil if a server could listen on a loopback port, and leaves it so. It does not listen itself: a process that
// starts meanwhile has a copy of every socket until its exec, and a listener would keep the server out.
func TryBind(port int) error {
	syscall.ForkLock.RLock() // the socket is not closed on exec
	defer syscall.ForkLock.RUnlock()
	probe, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(probe) }()
	if err := syscall.SetsockoptInt(probe, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return err
	}
	if err := syscall.Bind(probe, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return fmt.Errorf("bind port %d: %w", port, err)
	}
	return nil
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
