package console_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/memory"
)

// The console is mounted under a path of the service's own server, and answers only for the hosts that it is given.
func ExampleNew() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	pages := must(console.New(bus, console.Config{Title: "Shop, production", Hosts: []string{"ops.example.com"}}))
	defer pages.Close(ctx) // before the bus
	mux := http.NewServeMux()
	mux.Handle("/admin/events/", pages) // put your own login in front of it

	for _, host := range []string{"ops.example.com", "other.example.com"} {
		page := httptest.NewRecorder()
		mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "https://"+host+"/admin/events/", nil))
		fmt.Println(host, page.Code, "shows the shop:", strings.Contains(page.Body.String(), "Shop, production"))
	}
	// Output:
	// ops.example.com 200 shows the shop: true
	// other.example.com 421 shows the shop: false
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
