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
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/transport/open"
)

const name = "blog"

func main() {
	log.SetFlags(0)
	url := flag.String("url", "memory://", "the broker's `URL`")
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
	blog, cleanUp, err := openBlog(url, out)
	if err != nil {
		return err
	}
	defer cleanUp()

	ctx, done := context.WithCancel(ctx)
	defer done()
	blog.Service.Parts = append(blog.Service.Parts, service.Task(func(ctx context.Context) error {
		defer done()
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return blog.play(ctx)
	}))
	return blog.Service.Run(ctx)
}

func openBlog(url string, out io.Writer) (*Blog, func(), error) {
	cfg := eventbus.Config{Service: name, PublishMiddleware: []eventbus.PublishMiddleware{tagRequest}}
	return newBlog(open.Config{URLs: []string{url}, Namespace: name}, cfg, out)
}

// Blog is the whole application. Each of its services could as well be a program of its own.
type Blog struct {
	Service  *service.Service
	Users    Users
	Posts    Posts
	Comments Comments
	Feed     *Feed
}

// subscriptions is the provider of what the blog runs.
func subscriptions(feed *Feed, comments Comments, notifications Notifications) []service.Part {
	return []service.Part{
		service.Subscribe(feedSubscription, feed.route()),
		service.Subscribe(commentsGroup, comments.route()),
		service.Subscribe(notificationsGroup, notifications.routes()...),
	}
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
