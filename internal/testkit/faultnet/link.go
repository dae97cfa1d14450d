package faultnet

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A link is one client's connection and its counterpart to the server.
type link struct {
	client net.Conn
	server net.Conn // nil unless forward reached the target; read it only after halt
	halt   func()   // ends forward and waits for it
	tap    io.Writer
	wire   *Wire // may be nil

	deaf atomic.Bool                   // what the server sends is discarded
	gate atomic.Pointer[chan struct{}] // if set, what the client sends waits until it is closed
}

// forward copies both ways until ctx or either peer ends. It closes nothing:
// whether the other peer gets to know is for the proxy to decide.
func (l *link) forward(ctx context.Context, target string) {
	if l.wire != nil && !l.wire.handshake(ctx) {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	l.server = server

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var trips atomic.Int64 // see Wire.RoundTrips
	pump := func(way direction, dst writerFunc, src net.Conn) {
		defer cancel()
		if l.wire != nil {
			l.wire.carry(ctx, way, &trips, dst, src)
		} else {
			_, _ = io.Copy(dst, src)
		}
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { pump(up, func(b []byte) (int, error) { return l.toServer(ctx, b) }, l.client) })
	pumps.Go(func() { pump(down, l.toClient, l.server) })
	<-ctx.Done()

	// A past deadline frees the pumps and sends nothing to the peers.
	past := time.Unix(1, 0)
	_ = l.client.SetDeadline(past)
	_ = l.server.SetDeadline(past)
	pumps.Wait()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func (l *link) toServer(ctx context.Context, b []byte) (int, error) {
	_, _ = l.tap.Write(b)
	if gate := l.gate.Load(); gate != nil {
		select {
		case <-*gate:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return l.server.Write(b)
}

func (l *link) toClient(b []byte) (int, error) {
	if l.deaf.Load() {
		return len(b), nil
	}
	return l.client.Write(b)
}

func (l *link) closeServer() {
	if l.server != nil {
		_ = l.server.Close()
	}
}

func (l *link) close() {
	_ = l.client.Close()
	l.closeServer()
}
