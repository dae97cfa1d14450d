package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/memory"
)

func Example() {
	type User struct{ Name string }
	userCreated := eventbus.NewTopic[User]("user.created")

	ctx := context.Background()
	broker, _ := memory.New(memory.Config{}) // New fails only on a bad setting
	bus, _ := eventbus.New(broker, eventbus.Config{Service: "mail"})
	defer bus.Close(ctx)

	welcomed := make(chan string, 1)
	_, err := userCreated.Subscribe(ctx, bus, func(_ context.Context, u User) error {
		welcomed <- u.Name
		return nil // an error would have the event retried
	})
	if err != nil {
		panic(err)
	}
	if err := userCreated.Publish(ctx, bus, User{Name: "Ada"}); err != nil {
		panic(err)
	}
	fmt.Println("welcome,", <-welcomed)
	// Output: welcome, Ada
}

// Events that are published during an outage are held, and sent when the broker is back.
func ExampleBus_Flush() {
	ctx := context.Background()
	broker, _ := memory.New(memory.Config{})
	bus, _ := eventbus.New(broker, eventbus.Config{Logger: slog.New(slog.DiscardHandler)})
	defer bus.Close(ctx)
	fmt.Println("connect:", bus.Connect(ctx))

	broker.SetDown(true)
	err := bus.Publish(ctx, &eventbus.Message{Topic: "user.created"})
	fmt.Println("publish:", err, "held:", bus.Stats().Held)

	broker.SetDown(false)
	err = bus.Flush(ctx)
	fmt.Println("flush:", err, "confirmed:", bus.Stats().Confirmed)
	// Output:
	// connect: <nil>
	// publish: <nil> held: 1
	// flush: <nil> confirmed: 1
}

// Typed handlers that share a group get their events in one order.
func ExampleBus_SubscribeRoutes() {
	type Post struct{ Title string }
	created, liked := eventbus.NewTopic[Post]("post.created"), eventbus.NewTopic[int]("post.liked")

	ctx := context.Background()
	broker, _ := memory.New(memory.Config{})
	bus, _ := eventbus.New(broker, eventbus.Config{})
	defer bus.Close(ctx)

	feed := make(chan string, 2)
	_, err := bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "feed"},
		created.Route(func(_ context.Context, p Post) error { feed <- "new: " + p.Title; return nil }),
		liked.Route(func(_ context.Context, n int) error { feed <- fmt.Sprint("likes: ", n); return nil }),
	)
	if err := errors.Join(err, created.Publish(ctx, bus, Post{Title: "Hello"}), liked.Publish(ctx, bus, 3)); err != nil {
		panic(err)
	}
	fmt.Println(<-feed)
	fmt.Println(<-feed)
	// Output:
	// new: Hello
	// likes: 3
}

// An event that an older program wrote reaches the handler as today's type.
func ExampleTopic_WithSchemaVersion() {
	type UserV1 struct{ Name string }
	type User struct{ First, Last string }

	createdV1 := eventbus.NewTopic[UserV1]("user.created")
	created := eventbus.NewTopic[User]("user.created").WithSchemaVersion(2, eventbus.Upgrade(createdV1, func(u UserV1) (User, error) {
		first, last, _ := strings.Cut(u.Name, " ")
		return User{first, last}, nil
	}))

	old, _ := createdV1.Message(UserV1{Name: "Ada Lovelace"})
	show(created, old)
	// Output: handled {First:Ada Last:Lovelace}
}

func ExampleTopic_Strict() {
	type User struct {
		Name  string  `json:"name"`
		Email *string `json:"email"` // optional
	}
	created := eventbus.NewTopic[User]("user.created").Strict()

	show(created, &eventbus.Message{Body: []byte(`{"name":"Ada"}`)})
	show(created, &eventbus.Message{Body: []byte(`{"fullName":"Ada"}`)})
	// Output:
	// handled {Name:Ada Email:<nil>}
	// dead letter: decode user.created as eventbus_test.User: the field "fullName" is unknown
}

func ExampleTopic_WithValidation() {
	positive := func(cents int) error {
		if cents <= 0 {
			return errors.New("the amount must be positive")
		}
		return nil
	}

	paid := eventbus.NewTopic[int]("order.paid").WithValidation(positive)

	_, err := paid.Message(-5) // as Publish would
	fmt.Println("publish:", errors.Is(err, eventbus.ErrValidation))
	show(paid, &eventbus.Message{Body: []byte("-5")})
	// Output:
	// publish: true
	// dead letter: decode order.paid as int: validation failed: the amount must be positive
}

// plainText writes a string as it is, and names its language in a header.
type plainText struct{}

func (plainText) Encode(text string, m *eventbus.Message) error {
	m.Body, m.ContentType, m.Headers["language"] = []byte(text), "text/plain", "en"
	return nil
}

func (plainText) Decode(m *eventbus.Message) (string, error) {
	return m.Headers["language"] + ": " + string(m.Body), nil
}

func ExampleTopic_WithMessageCodec() {
	said := eventbus.NewTopic[string]("chat.said").WithMessageCodec(plainText{})

	m, _ := said.Message("hello")
	show(said, m)
	// Output: handled en: hello
}

// show prints what a subscriber to topic makes of m.
func show[T any](topic eventbus.Topic[T], m *eventbus.Message) {
	route := topic.Route(func(_ context.Context, v T) error { fmt.Printf("handled %+v\n", v); return nil })
	if err := route.Handler(context.Background(), m); err != nil {
		fmt.Println("dead letter:", err)
	}
}
