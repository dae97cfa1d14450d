// Member is one member of a group, for the upgrade test, which builds it against two versions of Holdfast.
// Its handler asks the test what to do with each event.
//
// Each line of input is a command, with tabs between the fields, and each answer ends with the line "ok".
// At the end of its input it closes the bus.
//
//	join
//	publish KEY BODY [KEY BODY]...
//	dead            prints each dead letter's body, key, topic, attempts and cause
//	replay CAUSE    replays those that have the cause
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport/kafka"
)

const delay = 100 * time.Millisecond

var (
	name      = flag.String("name", "", "this member's name, which is the cause of its failures")
	broker    = flag.String("broker", "", "the broker's URL")
	namespace = flag.String("namespace", "", "the namespace")
	topic     = flag.String("topic", "", "the topic")
	group     = flag.String("group", "", "the group")
	ordered   = flag.Bool("ordered", false, "whether the group is ordered")
	judge     = flag.String("judge", "", "the URL that decides each attempt")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	tr, err := kafka.New(kafka.Config{URLs: []string{*broker}, Namespace: *namespace})
	must(err)
	bus, err := eventbus.New(tr, eventbus.Config{Service: *name})
	must(err)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fields := strings.Split(input.Text(), "\t")
		must(run(ctx, bus, fields[0], fields[1:]))
		fmt.Println("ok")
	}
	must(bus.Close(ctx))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, bus *eventbus.Bus, command string, args []string) (err error) {
	switch command {
	case "join":
		_, err = bus.Subscribe(ctx, eventbus.Subscription{
			Group: *group, Topics: []string{*topic}, Ordered: *ordered, Concurrency: 4,
			Retry: eventbus.RetryPolicy{Retries: new(-1), Delays: []time.Duration{delay}},
		}, handle)
	case "publish":
		var msgs []*eventbus.Message
		for pair := range slices.Chunk(args, 2) {
			msgs = append(msgs, &eventbus.Message{Topic: *topic, Key: pair[0], Body: []byte(pair[1])})
		}
		err = bus.Publish(eventbus.Confirmed(ctx), msgs...)
	case "dead":
		for d, err := range bus.Group(*group).Dead(ctx, eventbus.DeadFilter{}) {
			if err != nil {
				return err
			}
			fmt.Printf("%s\t%s\t%s\t%d\t%s\n", d.Message.Body, d.Message.Key, d.Message.Topic, d.Attempts, d.Cause)
		}
	case "replay":
		_, err = bus.Group(*group).Replay(ctx, eventbus.DeadFilter{Cause: args[0]})
	default:
		err = fmt.Errorf("unknown command %q", command)
	}
	return err
}

func handle(ctx context.Context, m *eventbus.Message) error {
	d := eventbus.DeliveryFrom(ctx)
	answer, err := http.PostForm(*judge, url.Values{
		"member": {*name}, "topic": {m.Topic}, "key": {m.Key}, "body": {string(m.Body)}, "attempt": {strconv.Itoa(d.Attempt)},
		"postponed": {strconv.FormatBool(!d.PostponedAt.IsZero())}, "replayed": {strconv.FormatBool(!d.DeadAt.IsZero())},
	})
	must(err)
	defer answer.Body.Close()
	verdict, err := io.ReadAll(answer.Body)
	must(err)
	switch cause := errors.New(*name); string(verdict) {
	case "retry":
		return cause
	case "postpone":
		return middleware.Postpone(ctx, cause, delay)
	case "reject":
		return eventbus.Permanent(cause)
	}
	return nil
}
