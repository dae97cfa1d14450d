// Package console serves web pages on which the person on call can see what is stuck and why, and repair it. The
// pages show a namespace's groups and their dead letters and, if configured, the event log, an outbox and sagas.
//
// [New] returns a [Console], which is an [http.Handler]. Mount it under any path, behind your own login. It loads
// nothing from another host, and changes nothing unless [Config.AllowChanges] is set.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/google/wire"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

// Config sets up a [Console]. The zero value is read-only, answers on localhost, and shows what the broker knows.
type Config struct {
	// Title names the system on each page, such as "Shop, production".
	Title string

	// AllowChanges lets whoever reaches the console pause groups, replay and purge dead letters, and retry and discard an
	// outbox's rows.
	AllowChanges bool

	// Hosts are the names that requests may have in their Host header, besides localhost and IP addresses. "*" allows any.
	// The check keeps another site from reaching the console through a visitor's browser.
	Hosts []string

	// Token, if set, is required from each visitor. Use it for a console with no login in front of it. It must have at
	// least 16 characters.
	Token string

	// User, if set, says who made a request, for the log of changes.
	User func(*http.Request) string

	// Events, Outbox and Sagas each add their pages, if set.
	Events *eventlog.Reader
	Outbox *outbox.Outbox
	Sagas  *saga.Store

	// Contracts are services' AsyncAPI documents, as package contract writes them. They add publishers to the map.
	Contracts [][]byte

	// Logger defaults to the bus's logger.
	Logger *slog.Logger
}

// Console serves the pages. It is safe for concurrent use.
type Console struct {
	cfg   Config
	guard *guard
	desk  *ops.Desk
}

// ProviderSet gives google/wire a [*Console], from a [*eventbus.Bus] and a [Config]. Its clean-up closes it.
var ProviderSet = wire.NewSet(Provide)

// Provide is [New] with a clean-up, for google/wire.
func Provide(bus *eventbus.Bus, cfg Config) (*Console, func(), error) {
	c, err := New(bus, cfg)
	if err != nil {
		return nil, nil, err
	}
	return c, c.desk.Close, nil
}

// New returns the console of bus's namespace, which hides the fields that the bus's [eventbus.Config.Redact]
// names. It does not query the broker or a database until a page is opened.
func New(bus *eventbus.Bus, cfg Config) (*Console, error) {
	if bus == nil {
		return nil, errors.New("console: the bus is nil")
	}
	g, err := newGuard(cfg)
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	parts := inside.Of(bus)
	cfg.Logger = cmp.Or(cfg.Logger, parts.Logger)
	sources := ops.Sources{Bus: bus, Events: cfg.Events, Outbox: cfg.Outbox, Sagas: cfg.Sagas, Viewer: ops.Viewer{Policy: parts.Redact}, Logger: cfg.Logger}
	for i, document := range cfg.Contracts {
		flows, err := ops.ReadContract(document)
		if err != nil {
			return nil, fmt.Errorf("console: Contracts[%d]: %w", i, err)
		}
		sources.Contracts = append(sources.Contracts, flows...)
	}
	cfg.Contracts = nil
	return &Console{cfg: cfg, guard: g, desk: ops.NewDesk(sources)}, nil
}

// Close stops the console's scans and replays, and waits for them. Call it before the bus's Close. A replay that it stops has
// lost nothing.
//
// If ctx ends first, Close returns an error that wraps ctx's, and the work continues to stop in the background. It
// is safe to call again, and then waits again.
func (c *Console) Close(ctx context.Context) error {
	c.desk.Cancel()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		c.desk.Close()
	}()
	select {
	case <-stopped:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("console: scans or replays have not stopped yet: %w", ctx.Err())
	}
}

// All pages are in one directory, and link to each other relatively. So the console needs to know nothing of its path.
var (
	views = map[string]func(*visit) error{
		"": (*visit).overview, "dead": (*visit).deadLetters, "letter": (*visit).letter, "confirm": (*visit).confirm,
		"replays": (*visit).runs, "replay": (*visit).run, "map": (*visit).flowMap, "events": (*visit).events, "event": (*visit).event,
		"outbox": (*visit).outbox, "sagas": (*visit).sagas, "instance": (*visit).instance,
	}
	posts = map[string]func(*visit) error{"change": (*visit).change, "scan": (*visit).scan}
)

// ServeHTTP routes by the last part of the request's path, so it works with or without [http.StripPrefix].
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := &visit{Console: c, w: w, r: r, name: lastPart(r.URL.Path)}
	if r.URL.Path == "" { // the prefix has been stripped, and no slash followed it
		path, _, _ := strings.Cut(r.RequestURI, "?")
		v.name, v.bare = lastPart(path), !strings.HasSuffix(path, "/") && path != ""
	}
	if err := v.serve(); err != nil {
		v.fail(err)
	}
}

func lastPart(path string) string { return path[strings.LastIndex(path, "/")+1:] }
