package faultnet

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const (
	patience = 10 * time.Second      // for what must happen
	glance   = 50 * time.Millisecond // for what must not
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestForwardsBytesAndCloses(t *testing.T) {
	target := listen(t)
	p := New(t, target.Addr().String())

	client, server := connect(t, p, target)
	wantCounts(t, p, 1, 1)
	_ = client.Close()
	wantClosed(t, server)

	client, server = connect(t, p, target)
	_ = server.Close()
	wantClosed(t, client)
	wantCounts(t, p, 0, 2)
}

func TestCutClosesOldAndNewConnectionsUntilRestore(t *testing.T) {
	target := listen(t)
	p := New(t, target.Addr().String())
	client, server := connect(t, p, target)

	p.Cut()
	wantClosed(t, client)
	wantClosed(t, server)
	wantClosed(t, dial(t, p))
	wantCounts(t, p, 0, 2)

	p.Restore()
	connect(t, p, target)
}

func TestSilenceForwardsNeitherBytesNorCloses(t *testing.T) {
	target := listen(t)
	p := New(t, target.Addr().String())
	client, server := connect(t, p, target)

	p.Silence()
	send(t, client)
	send(t, server)
	wantSilent(t, server)
	_ = server.Close()
	wantSilent(t, client)

	p.Cut()
	wantClosed(t, client)
}

func TestLoseAnswersStillDeliversRequestsAndSparesNewConnections(t *testing.T) {
	target := listen(t)
	p := New(t, target.Addr().String())
	client, server := connect(t, p, target)

	p.LoseAnswers()
	wantForwarded(t, client, server)
	send(t, server)
	wantSilent(t, client)
	connect(t, p, target)
}

func TestDelayDeliversAtReleaseWhatAClientSentBeforeItClosed(t *testing.T) {
	target := listen(t)
	p := New(t, target.Addr().String())
	client, server := connect(t, p, target)

	release := p.Delay()
	send(t, client)
	_ = client.Close()
	wantSilent(t, server)
	connect(t, p, target)
	release()
	if err := receive(server, patience); err != nil {
		t.Fatalf("read: %v, want a byte", err)
	}
	wantClosed(t, server)
}

func TestSilenceFillsTheClientsBuffer(t *testing.T) {
	p := New(t, DeadAddr(t))
	p.Silence()
	client := dial(t, p)

	chunk := make([]byte, 1<<20)
	for range 256 {
		_ = client.SetWriteDeadline(time.Now().Add(glance))
		if _, err := client.Write(chunk); errors.Is(err, os.ErrDeadlineExceeded) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Fatal("writes never blocked")
}

func TestSilencedClientsStaySilentAfterRestore(t *testing.T) {
	target := listen(t)
	p := New(t, target.Addr().String())
	early, server := connect(t, p, target)
	p.Silence()
	late := dial(t, p)
	send(t, early)
	wantCounts(t, p, 0, 2)

	p.Restore()
	wantClosed(t, server)
	connect(t, p, target)
	wantCounts(t, p, 1, 3)

	p.Cut()
	wantSilent(t, early)
	wantSilent(t, late)

	p.close()
	wantClosed(t, early)
	wantClosed(t, late)
}

func TestRetargetMovesOnlyNewConnections(t *testing.T) {
	first, second := listen(t), listen(t)
	p := New(t, first.Addr().String())
	client, server := connect(t, p, first)

	p.Retarget(second.Addr().String())
	connect(t, p, second)
	wantForwarded(t, client, server)
}

func TestDeadTargetClosesTheClient(t *testing.T) {
	p := New(t, DeadAddr(t))
	wantClosed(t, dial(t, p))
	wantCounts(t, p, 0, 1)
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	_ = listener.(*net.TCPListener).SetDeadline(time.Now().Add(patience))
	return listener
}

func dial(t *testing.T, p *Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// connect returns the two ends of a connection that is shown to work.
func connect(t *testing.T, p *Proxy, target net.Listener) (client, server net.Conn) {
	t.Helper()
	client = dial(t, p)
	server, err := target.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	wantForwarded(t, client, server)
	wantForwarded(t, server, client)
	return client, server
}

func send(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.WriteString(conn, "x"); err != nil {
		t.Fatal(err)
	}
}

func receive(conn net.Conn, wait time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func wantForwarded(t *testing.T, from, to net.Conn) {
	t.Helper()
	send(t, from)
	if err := receive(to, patience); err != nil {
		t.Fatalf("read: %v, want a byte", err)
	}
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := receive(conn, patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read: %v, want a close", err)
	}
}

func wantSilent(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := receive(conn, glance); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read: %v, want silence", err)
	}
}

func wantCounts(t *testing.T, p *Proxy, open, accepted int) {
	t.Helper()
	timeout := time.After(patience)
	for p.Open() != open || p.Accepted() != accepted {
		select {
		case <-time.After(time.Millisecond):
		case <-timeout:
			t.Fatalf("%d open of %d accepted, want %d of %d", p.Open(), p.Accepted(), open, accepted)
		}
	}
}
