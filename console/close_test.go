package console_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// hung is a transport whose listing of groups ignores its context, and returns once release is closed.
type hung struct {
	transport.Transport
	transport.Registry
	release chan struct{}
}

func (h hung) Capabilities() transport.Capabilities {
	can := h.Transport.Capabilities()
	can.Registry = h
	return can
}

func (h hung) Groups(context.Context) (transport.GroupNames, error) {
	<-h.release
	return transport.GroupNames{}, nil
}

func TestCloseReturnsByItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mem := newMemory(t)
		tr := hung{mem, mem.Capabilities().Registry, make(chan struct{})}
		pages, err := console.New(newBus(t, tr, eventbus.Config{}), console.Config{})
		check.OK(t, err)
		pages.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost/", nil))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		check.Is(t, pages.Close(ctx), context.DeadlineExceeded)
		check.Equal(t, "the wait", time.Since(began), time.Second)

		close(tr.release)
		check.OK(t, pages.Close(t.Context()))
		check.OK(t, pages.Close(t.Context()))
	})
}
