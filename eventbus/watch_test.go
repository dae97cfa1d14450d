package eventbus_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

type notes struct {
	check.Record[string]
	bus middleware.Watched
}

func (n *notes) Watch(b middleware.Watched) middleware.Hooks {
	n.bus = b
	return middleware.Hooks{
		Publish: func(next transport.Publisher) transport.Publisher {
			return transport.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
				n.Add("publish " + msgs[0].Topic)
				return next.Publish(ctx, msgs...)
			})
		},
		Handle: func(next eventbus.Handler) eventbus.Handler {
			return func(ctx context.Context, m *eventbus.Message) error {
				err := next(ctx, m)
				o := middleware.Settlement(err, 1)
				n.Add(map[transport.Action]string{transport.Ack: "ack", transport.Retry: "retry", transport.DeadLetter: "dead"}[o.Action] + " " + o.Cause)
				return err
			}
		},
		Drop:  func(d buffer.Drop) { n.Add("drop " + d.Message.Topic) },
		Close: func() { n.Add("close") },
	}
}

func TestAWatcherSeesEachVerdictAndDrop(t *testing.T) {
	n := &notes{}
	cfg := eventbus.Config{
		Service: "shop", Watchers: []eventbus.Watcher{n}, Retry: middleware.RetryPolicy{Retries: new(1)},
		Buffer: buffer.Config{OnDrop: func(buffer.Drop) { n.Add("the user's OnDrop") }},
	}
	run(t, cfg, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{}, fail)
		r.publish("a")
		pass(time.Minute)
		r.broker.SetDown(true)
		r.publish("b")
		check.Equal(t, "backlog", n.bus.Backlog().Events, 1)
		pass(time.Hour)
		r.broker.SetDown(false)
		check.OK(t, r.Close(t.Context()))
		check.List(t, "notes", n.All(), "publish a", "retry boom", "dead boom", "publish b", "drop b", "the user's OnDrop", "close")
		check.Equal(t, "the bus", fmt.Sprint(n.bus.Service, " ", n.bus.System, " ", n.bus.Reconnects()), "shop memory 1")
	})
}

func TestAWatcherSeesThatARequestFailedAndItsCallerSeesNoSecret(t *testing.T) {
	n := &notes{}
	run(t, eventbus.Config{Service: "shop", Watchers: []eventbus.Watcher{n}}, func(t *testing.T, r *rig) {
		login := eventbus.NewFunction(eventbus.NewTopic[map[string]string]("login"), eventbus.NewTopic[bool]("done"))
		_, err := login.Subscribe(t.Context(), r.Bus, func(_ context.Context, in map[string]string) (bool, error) {
			return false, fmt.Errorf("%s is wrong", in["pin"])
		})
		check.OK(t, err)
		_, err = login.Request(t.Context(), r.Bus, map[string]string{"pin": "4711"})
		check.Names(t, err, "[redacted] is wrong")
		r.wantSettled(settled{handled: 1})
		check.List(t, "notes", n.All(), "publish login", "ack 4711 is wrong")
	})
}

func TestNoSecretReachesTheLogOrACause(t *testing.T) {
	run(t, eventbus.Config{LogBodies: true, Redact: redact.Policy{Fields: []string{"iban"}}}, func(t *testing.T, r *rig) {
		r.subscribe(eventbus.Subscription{}, func(_ context.Context, m *eventbus.Message) error { panic(string(m.Body) + " hunter2") })
		body := `{"user":"ada","IBAN":"DE0212","newPassword":"hunter2"}`
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "t", Body: []byte(body)}))
		pass(time.Hour)
		dead := r.deadLetter()
		check.Equal(t, "the dead letter's body", string(dead.Message.Body), body)
		for _, shown := range []string{r.log.String(), dead.Cause} {
			check.Contains(t, shown, "ada")
			check.Equal(t, "secrets shown", strings.Count(shown, "hunter2")+strings.Count(shown, "DE0212"), 0)
		}
	})
}
