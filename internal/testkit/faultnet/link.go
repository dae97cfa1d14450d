package faultnet

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// A link is one client's connection and its counterpart to the server.
type link struct {
	client net.Conn
	server net.Conn // nil unless forward reached the target; read it only after halt
	halt   func()   // ends forward and waits for it
}

// forward copies both ways until ctx or either peer ends. It closes nothing:
// whether the other peer gets to know is for the proxy to decide.
func (l *link) forward(ctx context.Context, target string) {
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	l.server = server

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pump := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, src)
		cancel()
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { pump(l.server, l.client) })
	pumps.Go(func() { pump(l.client, l.server) })
	<-ctx.Done()

	// A past deadline frees the pumps and sends nothing to the peers.
	past := time.Unix(1, 0)
	_ = l.client.SetDeadline(past)
	_ = l.server.SetDeadline(past)
	pumps.Wait()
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
