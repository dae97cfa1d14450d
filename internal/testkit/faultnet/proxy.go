// Package faultnet slows and breaks the network between a test's client and its server.
package faultnet

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
)

type state int

const (
	forwarding state = iota
	cut
	silent
)

// Proxy forwards TCP connections from a loopback port to a target. Its methods
// are safe for concurrent use, and take effect before they return.
type Proxy struct {
	listener net.Listener
	wg       sync.WaitGroup

	mu        sync.Mutex
	state     state
	target    string
	accepted  int
	tap       func() io.Writer
	wire      *Wire
	live      map[*link]struct{}
	silenced  []*link // in the present silence
	forgotten []*link // in an earlier one; only the client's side is open
}

// New starts a proxy to target, a host:port. It is closed when the test ends.
func New(tb testing.TB, target string) *Proxy {
	tb.Helper()
	return NewAt(tb, loopback(0), target)
}

// NewAt is New on a given loopback address, such as one that a server advertises.
func NewAt(tb testing.TB, addr, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		tb.Fatalf("faultnet: %v", err)
	}
	p := &Proxy{listener: listener, target: target, live: map[*link]struct{}{}}
	p.wg.Go(func() {
		if err := p.serve(); !errors.Is(err, net.ErrClosed) {
			tb.Errorf("faultnet: %v", err)
		}
	})
	tb.Cleanup(p.close)
	return p
}

// Addr returns the host:port that clients dial. It never changes.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection, and each new one at once, until Restore. Only
// those that an earlier Restore left silent for good are spared.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = cut
	p.silenceLive()
	for _, l := range p.silenced {
		l.close()
	}
	p.silenced = nil
}

// Silence leaves present and new connections open, but reads and forwards
// nothing, not even a close. A client's writes block once the kernel's buffers
// are full, which can take several megabytes.
func (p *Proxy) Silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = silent
	p.silenceLive()
}

// Restore lets new connections work again. Silenced ones stay silent, as behind
// a NAT that forgot them: the server sees a close, and the client never does.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = forwarding
	for _, l := range p.silenced {
		l.closeServer()
	}
	p.forgotten = append(p.forgotten, p.silenced...)
	p.silenced = nil
}

// LoseAnswers discards what the server sends on the present connections from now on, while it goes on
// hearing their clients. New connections work.
func (p *Proxy) LoseAnswers() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.live {
		l.deaf.Store(true)
	}
}

// Delay keeps what clients send on the present connections from now on, and gives it to the server at
// release, even if they have closed meanwhile. New connections work.
func (p *Proxy) Delay() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	released := make(chan struct{})
	for l := range p.live {
		l.gate.Store(&released)
	}
	return sync.OnceFunc(func() { close(released) })
}

// Tap copies what the client of each new connection sends to a writer that open gives for it.
func (p *Proxy) Tap(open func() io.Writer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tap = open
}

// Over sends new connections over w. Several proxies can share one, as a client's ways to the nodes of a cluster
// share its link. A nil wire is loopback as it is.
func (p *Proxy) Over(w *Wire) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wire = w
}

// Retarget sends new connections to addr. Open ones keep their server.
func (p *Proxy) Retarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Open counts the connections being forwarded; silenced ones are not among
// them. The proxy learns of a peer's close a moment later, so poll it.
func (p *Proxy) Open() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.live)
}

// Accepted counts every connection so far, cut and silenced ones included.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

func (p *Proxy) serve() error {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return err
		}
		p.admit(&link{client: client})
	}
}

func (p *Proxy) admit(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	switch p.state {
	case cut:
		l.close()
	case silent:
		p.silenced = append(p.silenced, l)
	case forwarding:
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan struct{})
		l.halt = func() { cancel(); <-done }
		if p.live[l], l.tap = struct{}{}, io.Discard; p.tap != nil {
			l.tap = p.tap()
		}
		target := p.target
		l.wire = p.wire
		p.wg.Go(func() {
			l.forward(ctx, target)
			close(done) // before retire, since halt is called with mu held
			p.retire(l)
		})
	}
}

// retire passes on a peer's close, unless the link was silenced first.
func (p *Proxy) retire(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.live[l]; ok {
		delete(p.live, l)
		l.halt()
		l.close()
	}
}

// silenceLive needs mu held.
func (p *Proxy) silenceLive() {
	for l := range p.live {
		l.halt()
		p.silenced = append(p.silenced, l)
	}
	clear(p.live)
}

func (p *Proxy) close() {
	_ = p.listener.Close()
	p.Cut()
	p.wg.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.forgotten {
		l.close()
	}
}
