package main

import (
	"io"

	"github.com/holdfast/holdfast/eventbus/contract"
)

// Contract is made of the subscriptions and routes that the services start with. It runs no handler, so they need no bus.
var Contract = contract.New(name, "1.0").
	Publishes(UserCreated, PostCreated, CommentCreated, NotificationSent).
	Subscribes(commentsGroup, Comments{}.route()).
	Subscribes(notificationsGroup, Notifications{}.routes()...).
	Subscribes(feedSubscription, new(Feed).route())

func printContract(out io.Writer) error {
	document, err := Contract.AsyncAPI()
	if err == nil {
		_, err = out.Write(document)
	}
	return err
}
