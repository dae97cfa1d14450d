package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
)

// Part is something that [Run] starts and stops. The functions of this package make one.
type Part struct {
	name   string // of the function that made it
	hasNil bool

	migrate, check, subscribe step
	countsReturns             bool // its subscription has a DeliveryLimit

	task   job // stops before the subscriptions, since it brings new work
	worker job // stops after them, since their handlers need it

	relays, needsRelay *outbox.Outbox
}

// Subscribe handles events, as [eventbus.Bus.SubscribeRoutes] does.
func Subscribe(sub eventbus.Subscription, routes ...eventbus.Route) Part {
	return Part{name: "Subscribe", countsReturns: sub.DeliveryLimit > 0, subscribe: func(ctx context.Context, bus *eventbus.Bus) error {
		_, err := bus.SubscribeRoutes(ctx, sub, routes...)
		return err
	}}
}

// Task runs f once the subscriptions exist. An error from f stops the service. If f returns nil, the service keeps running.
//
// Its context ends when the service begins to stop. The bus works until f has returned, so f can still publish with
// [context.WithoutCancel]. An error that wraps the context's own is then logged, and is no failure of [Run].
func Task(f func(context.Context) error) Part {
	return Part{name: "Task", hasNil: f == nil, task: job{run: func(ctx context.Context, _ *eventbus.Bus) error { return f(ctx) }}}
}

// HTTP serves requests at server.Addr once the subscriptions exist, with TLS if the server has a TLSConfig. At a stop,
// requests that are under way finish, and may still publish.
func HTTP(server *http.Server) Part {
	serve := func(context.Context, *eventbus.Bus) (err error) {
		if server.TLSConfig != nil {
			err = server.ListenAndServeTLS("", "")
		} else {
			err = server.ListenAndServe()
		}
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		return err
	}
	finish := func(ctx context.Context, _ *eventbus.Bus) error {
		if err := server.Shutdown(ctx); err != nil {
			return errors.Join(fmt.Errorf("open connections were cut off; have requests end sooner, or raise the bus's CloseTimeout: %w", err), server.Close())
		}
		return nil
	}
	return Part{name: "HTTP", hasNil: server == nil, task: job{serve, finish}}
}
