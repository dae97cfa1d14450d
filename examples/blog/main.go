// Blog is four small services that talk through Holdfast. It prints each event and ends.
//
//	go run ./examples/blog                                      # no broker needed
//	go run ./examples/blog --url amqp://guest:guest@localhost/  # on RabbitMQ; or nats://, kafka://
//	go run ./examples/blog --asyncapi                           # print its contract
//
// Read events.go and services.go first. wire.go puts the parts together.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/memory"
	"github.com/holdfast/holdfast/transport/nats"
)

const service = "blog"

func main() {
	log.SetFlags(0)
	url := flag.String("url", "", "an amqp://, nats:// or kafka:// `URL`; without one, the broker is in memory")
	asyncAPI := flag.Bool("asyncapi", false, "print the blog's AsyncAPI document, and run nothing")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatal("usage: blog [--url URL | --asyncapi]")
	}
	if *asyncAPI {
		if err := printContract(os.Stdout); err != nil {
			log.Fatal("blog: ", err)
		}
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *url, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("blog: ", err)
	}
}

func run(ctx context.Context, url string, out io.Writer) error {
	blog, cleanUp, err := open(url, out)
	if err != nil {
		return err
	}
	defer cleanUp()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := blog.start(ctx); err != nil {
		return err
	}
	return blog.play(ctx)
}

func open(url string, out io.Writer) (*Blog, func(), error) {
	cfg := eventbus.Config{Service: service, PublishMiddleware: []eventbus.PublishMiddleware{tagRequest}}
	switch scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(url)), "://"); scheme {
	case "":
		return blogInMemory(memory.Config{}, cfg, out)
	case "nats", "tls":
		return blogOnNATS(nats.Config{URLs: []string{url}, Namespace: "blog"}, cfg, out)
	case "kafka", "kafkas":
		return blogOnKafka(kafka.Config{URLs: []string{url}, Namespace: "blog"}, cfg, out)
	}
	return blogOnRabbitMQ(amqp.Config{URLs: []string{url}, Namespace: "blog"}, cfg, out)
}

// Blog is the whole application. Each service could as well be a program of its own.
type Blog struct {
	Users         Users
	Posts         Posts
	Comments      Comments
	Notifications Notifications
	Feed          *Feed
}

// start subscribes before anything is published: a new group gets only what comes after it.
func (b *Blog) start(ctx context.Context) error {
	for _, start := range []func(context.Context) error{b.Feed.Start, b.Comments.Start, b.Notifications.Start} {
		if err := start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// play makes three requests, one after the other.
func (b *Blog) play(ctx context.Context) error {
	ada := User{Name: "ada"}
	post := Post{Slug: "first-program", Author: ada.Name}
	for i, request := range []struct {
		events int
		run    func(context.Context) error
	}{
		{2, func(ctx context.Context) error { return b.Users.SignUp(ctx, ada) }},
		{3, func(ctx context.Context) error { return b.Posts.Write(ctx, post) }},
		{2, func(ctx context.Context) error { return b.Comments.Add(ctx, post, "grace", "Found a bug.") }},
	} {
		if err := b.Feed.Follow(ctx, request.events, request.run); err != nil {
			return fmt.Errorf("request %d: %w", i+1, err)
		}
	}
	return nil
}
