package socket_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/driver/socket"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestSoFarFollowsEarlierBytesAndNoLaterOnes(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.OK(t, err)
	defer listener.Close()
	raw, err := net.Dial("tcp", listener.Addr().String())
	check.OK(t, err)
	peer, err := listener.Accept()
	check.OK(t, err)
	defer peer.Close()
	conn := socket.New(raw)
	defer conn.Close()

	const size = 32 << 20 // more than the kernel's buffers
	_, _ = conn.Write(make([]byte, size))
	first := conn.SoFar()
	_, _ = conn.Write(make([]byte, size))
	if first() == size {
		t.Error("all counts as sent, though the peer has read nothing")
	}
	_, err = io.CopyN(io.Discard, peer, 2*size)
	check.OK(t, err)
	for giveUp := time.Now().Add(time.Minute); conn.Sent() != 2*size && time.Now().Before(giveUp); {
		<-time.After(time.Millisecond)
	}
	check.Equal(t, "sent", conn.Sent(), 2*size)
	check.Equal(t, "sent of the first write", first(), size)
}
