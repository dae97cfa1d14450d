// Wallet shows the two ways to handle each key's events in order. Three replicas apply 50 entries to each
// of 100 wallets, while one attempt in twenty fails and one replica is replaced.
//
//	go run ./examples/wallet                # an Ordered subscription
//	go run ./examples/wallet --gate         # the version gate, over a shuffled stream
//	go run ./examples/wallet --url amqp://guest:guest@localhost/
//	go run ./examples/wallet --asyncapi     # print its contract
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport/memory"
	"github.com/holdfast/holdfast/transport/open"
)

const wallets, entriesEach = 100, 50

// Entry changes a wallet's balance.
type Entry struct {
	Wallet  string
	Version int64
	Amount  int
}

// EntryPosted takes each event's key and version from the entry.
var EntryPosted = eventbus.NewTopic[Entry]("wallet.posted").
	WithKey(func(e Entry) string { return e.Wallet }).
	WithVersion(func(e Entry) int64 { return e.Version })

func main() {
	log.SetFlags(0)
	url := flag.String("url", "memory://", "the broker's `URL`")
	gate := flag.Bool("gate", false, "shuffle the entries, and sort them with the version gate")
	asyncAPI := flag.Bool("asyncapi", false, "print the wallet's AsyncAPI document, and run nothing")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatal("usage: wallet [--gate] [--url URL | --asyncapi]")
	}
	var err error
	if *asyncAPI {
		err = printContract(*gate, os.Stdout)
	} else {
		err = run(context.Background(), *url, *gate, os.Stdout)
	}
	if err != nil {
		log.Fatal("wallet: ", err)
	}
}

func printContract(gated bool, out io.Writer) error {
	sub, err := subscription(newDatabase(), gated)
	if err != nil {
		return err
	}
	document, err := contract.New("wallet", "1.0").Publishes(EntryPosted).Subscribes(sub, EntryPosted.Route(nil)).AsyncAPI()
	if err == nil {
		_, err = out.Write(document)
	}
	return err
}

func subscription(db *database, gated bool) (eventbus.Subscription, error) {
	s := eventbus.Subscription{
		Concurrency: 8,
		Retry:       eventbus.RetryPolicy{Retries: new(-1), Delays: []time.Duration{10 * time.Millisecond}},
	}
	if !gated {
		s.Group, s.Ordered = "ordered", true
		return s, nil
	}
	gate, err := middleware.NewVersionGate(middleware.VersionGateConfig{Store: middleware.VersionColumn(db.version), Delay: 50 * time.Millisecond})
	if err != nil {
		return s, err
	}
	s.Group, s.Middleware = "gated", []eventbus.HandleMiddleware{gate.Handle}
	return s, nil
}

func run(ctx context.Context, url string, gated bool, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	db := newDatabase()
	sub, err := subscription(db, gated)
	if err != nil {
		return err
	}
	connect, err := connector(url, "wallet-"+sub.Group)
	if err != nil {
		return err
	}

	var replicas []*eventbus.Bus
	defer func() {
		for _, bus := range replicas {
			_ = bus.Close(ctx) // the work is done, or has failed already
		}
	}()
	addReplica := func() error {
		t, err := connect()
		if err != nil {
			return err
		}
		bus, err := eventbus.New(t, eventbus.Config{Service: "wallet", Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return err
		}
		replicas = append(replicas, bus)
		_, err = bus.SubscribeRoutes(ctx, sub, EntryPosted.Route(db.apply))
		return err
	}
	for range 3 {
		if err := addReplica(); err != nil {
			return err
		}
	}

	for i, entry := range entries(db.prefix, gated) {
		if err := EntryPosted.Publish(ctx, replicas[0], entry); err != nil {
			return err
		}
		if i == wallets*entriesEach/2 {
			now, expire := context.WithCancel(ctx)
			expire()
			_ = replicas[1].Close(now) // with no time to finish anything
			if err := addReplica(); err != nil {
				return err
			}
		}
	}
	return db.report(ctx, out)
}

// entries pay 10 into each wallet and take 10 out, in turns. Out of order, a wallet would be overdrawn.
func entries(prefix string, shuffled bool) (all []Entry) {
	for n := range wallets * entriesEach {
		version := int64(n/wallets + 1)
		all = append(all, Entry{Wallet: prefix + strconv.Itoa(n%wallets), Version: version, Amount: int(version%2*20 - 10)})
	}
	for from := 0; shuffled && from < len(all); from += 5 * wallets {
		part := all[from : from+5*wallets]
		rand.Shuffle(len(part), func(i, j int) { part[i], part[j] = part[j], part[i] })
	}
	return all
}

// connector returns a function that gives each replica its own connection to one broker.
func connector(url, namespace string) (func() (eventbus.Transport, error), error) {
	if url != "memory://" { // each of those would be a broker of its own
		return func() (eventbus.Transport, error) {
			return open.New(open.Config{URLs: []string{url}, Namespace: namespace})
		}, nil
	}
	shared, err := memory.New(memory.Config{})
	if err != nil {
		return nil, fmt.Errorf("start the broker: %w", err)
	}
	return func() (eventbus.Transport, error) { return shared.Peer(), nil }, nil
}
