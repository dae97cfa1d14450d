package main

import (
	"context"

	"github.com/holdfast/holdfast/eventbus"
)

// Users only publishes, so a Publisher is all that it needs.
type Users struct{ Events eventbus.Publisher }

// SignUp announces a new user.
func (s Users) SignUp(ctx context.Context, u User) error {
	return UserCreated.Publish(ctx, s.Events, u)
}

// Posts takes articles.
type Posts struct{ Events eventbus.Publisher }

// Write announces a new post.
func (s Posts) Write(ctx context.Context, p Post) error {
	return PostCreated.Publish(ctx, s.Events, p)
}

// Comments takes comments, and leaves the first one on every post.
type Comments struct{ Events eventbus.Publisher }

// commentsGroup has no name, so it is the default group for its one topic.
var commentsGroup eventbus.Subscription

// route is a typed handler. An error from it would have the event retried.
func (s Comments) route() eventbus.Route {
	return PostCreated.Route(func(ctx context.Context, p Post) error {
		return s.Add(ctx, p, "editor", "Thanks for posting!")
	})
}

// Add announces a comment on p.
func (s Comments) Add(ctx context.Context, p Post, from, text string) error {
	return CommentCreated.Publish(ctx, s.Events, Comment{Post: p.Slug, From: from, To: p.Author, Text: text})
}

// Notifications tells users what concerns them.
type Notifications struct{ Events eventbus.Publisher }

// notificationsGroup has two typed handlers. On a real broker, it collects events while the program is stopped.
var notificationsGroup = eventbus.Subscription{Group: "notifications"}

func (s Notifications) routes() []eventbus.Route {
	return []eventbus.Route{UserCreated.Route(s.welcome), CommentCreated.Route(s.tellAuthor)}
}

func (s Notifications) welcome(ctx context.Context, u User) error {
	return NotificationSent.Publish(ctx, s.Events, Notification{To: u.Name, Text: "Welcome!"})
}

func (s Notifications) tellAuthor(ctx context.Context, c Comment) error {
	return NotificationSent.Publish(ctx, s.Events, Notification{To: c.To, Text: c.From + " commented on " + c.Post})
}
