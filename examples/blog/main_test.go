package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

type withBrokers struct{ *testing.M }

func (m withBrokers) Run() int { return rabbittest.Main(kafkatest.Around(m.M)) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(withBrokers{m}) }

func Example() {
	if err := run(context.Background(), "memory://", os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// user.created       {"name":"ada"}
	// notification.sent  {"to":"ada","text":"Welcome!"}
	// post.created       {"slug":"first-program","author":"ada"}
	// comment.created    {"post":"first-program","from":"editor","to":"ada","text":"Thanks for posting!"}
	// notification.sent  {"to":"ada","text":"editor commented on first-program"}
	// comment.created    {"post":"first-program","from":"grace","to":"ada","text":"Found a bug."}
	// notification.sent  {"to":"ada","text":"grace commented on first-program"}
}

func TestEveryRunOnRabbitMQPrintsTheSameAsInMemory(t *testing.T) {
	url, want := rabbittest.Shared(t).URL(), output(t, "memory://")
	for i := range 2 {
		if got := output(t, url); got != want {
			t.Errorf("run %d printed:\n%swant:\n%s", i+1, got, want)
		}
	}
}

func TestItPrintsTheSameEventsOnNATSAndKafka(t *testing.T) {
	// Kafka keeps no order between topics.
	sorted := func(url string) []string { return slices.Sorted(strings.Lines(output(t, url))) }
	for _, url := range []string{natstest.Start(t).URL(), kafkatest.Any(t).URLs()[0]} {
		for range 2 {
			check.List(t, "the lines on "+url, sorted(url), sorted("memory://")...)
		}
	}
}

func TestEventsLeftByAnEarlierRunAreHandledAndDoNotEndThisOne(t *testing.T) {
	const left = 20
	url, want := rabbittest.Shared(t).URL(), output(t, "memory://")
	output(t, url) // creates the groups

	stopped, cleanUp, err := openBlog(url, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer cleanUp()
	ctx := context.WithValue(t.Context(), requestKey{}, "earlier")
	for range left {
		if err := stopped.Posts.Write(ctx, Post{Slug: "old", Author: "charles"}); err != nil {
			t.Fatal(err)
		}
	}

	var own, earlier []string
	for line := range strings.Lines(output(t, url)) {
		if strings.Contains(line, "charles") {
			earlier = append(earlier, line)
		} else {
			own = append(own, line)
		}
	}
	if got := strings.Join(own, ""); got != want {
		t.Errorf("the run's own events were:\n%swant:\n%s", got, want)
	}
	if len(earlier) != 2*left {
		t.Errorf("the earlier posts led to %d events; want a comment and a notification for each of %d", len(earlier), left)
	}
}

func output(t *testing.T, url string) string {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), url, &out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}
