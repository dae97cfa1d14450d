package faultnet

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
)

func TestFreePortStaysClaimedAndCanBeBoundTwice(t *testing.T) {
	port, err := FreePort()
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		runtime.GC()
		if _, err := tryClaim(port); err == nil {
			t.Fatalf("port %d was claimed a second time", port)
		}
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			t.Fatal(err)
		}
		_ = listener.Close()
	}
}

func TestPortWithAListenerIsNotClaimed(t *testing.T) {
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if _, err := tryClaim(listener.Addr().(*net.TCPAddr).Port); err == nil {
		t.Fatal("claimed a port that is in use")
	}
}

func TestDeadAddrRefuses(t *testing.T) {
	if _, err := net.Dial("tcp", DeadAddr(t)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("dial: %v, want a refusal", err)
	}
}

// A child process has a copy of each of its parent's sockets from its fork until its exec.
func TestAFreePortCanBeBoundWhileProcessesStart(t *testing.T) {
	var starting sync.WaitGroup
	defer starting.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range 4 {
		starting.Go(func() {
			for ctx.Err() == nil {
				_ = exec.Command("true").Run()
			}
		})
	}
	for range 200 {
		port, claim, err := claimPort()
		if err != nil {
			t.Fatal(err)
		}
		listener, err := net.Listen("tcp", loopback(port))
		if err == nil {
			t.Cleanup(func() { _ = listener.Close() })
		}
		if _ = claim.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
