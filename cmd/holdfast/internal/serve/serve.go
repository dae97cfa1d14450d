// Package serve runs a web server for the command.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	readTime, writeTime, idleTime = 15 * time.Second, time.Minute, 2 * time.Minute
	maxHeader                     = 64 << 10
	goodbye                       = 3 * time.Second
)

// Listen takes HOST:PORT, or a port alone, which is on loopback. It also returns the address for a browser.
func Listen(ctx context.Context, address string) (net.Listener, *url.URL, error) {
	given := address
	if address = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(address), "http://"), "/"); !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil {
		return nil, nil, fmt.Errorf("%.100q must be a port, or a host and a port such as 127.0.0.1:8642", given)
	}
	host = cmp.Or(host, "127.0.0.1")
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, nil, err
	}
	bound := listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		host = "localhost"
	}
	return listener, &url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(bound.Port)), Path: "/"}, nil
}

// Until serves until ctx ends, and then gives the requests that are under way a moment.
func Until(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	server := &http.Server{
		Handler: handler, ReadTimeout: readTime, WriteTimeout: writeTime, IdleTimeout: idleTime, MaxHeaderBytes: maxHeader,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), goodbye)
	defer cancel()
	if server.Shutdown(last) != nil {
		_ = server.Close() // it is closed either way
	}
	if err := <-ended; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
