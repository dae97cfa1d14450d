package eventbus_test

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
)

type post struct {
	ID       string
	Revision int64
}

var postCreated = eventbus.NewTopic[post]("post.created")

type decimal struct{}

func (decimal) ContentType() string                { return "text/plain" }
func (decimal) Marshal(n int) ([]byte, error)      { return []byte("n=" + strconv.Itoa(n)), nil }
func (decimal) Unmarshal(body []byte) (int, error) { return strconv.Atoi(string(body[2:])) }

// noting is a typed handler that notes its name, its value and the event as its context has it.
func noting[T any](notes *check.Record[string], name string) func(context.Context, T) error {
	return func(ctx context.Context, v T) error {
		d := eventbus.DeliveryFrom(ctx)
		notes.Add(fmt.Sprintf("%s %v %s key=%s v%d %s", name, v, d.ContentType, d.Key, d.Version, d.Group))
		return nil
	}
}

func TestATypedTopicCarriesItsValueKeyAndVersion(t *testing.T) {
	run(t, eventbus.Config{Service: "feed"}, func(t *testing.T, r *rig) {
		var notes check.Record[string]
		keyed := postCreated.WithKey(func(p post) string { return p.ID }).WithVersion(func(p post) int64 { return p.Revision })
		c, err := keyed.Subscribe(t.Context(), r.Bus, noting[post](&notes, "got"))
		check.OK(t, err)
		check.Equal(t, "group", c.Group(), "feed@"+keyed.Name())
		check.OK(t, keyed.Publish(t.Context(), r, post{"7", 2}))
		check.OK(t, postCreated.Publish(t.Context(), r, post{"8", 3}))
		synctest.Wait()
		check.List(t, "handled", notes.All(),
			"got {7 2} application/json key=7 v2 feed@post.created",
			"got {8 3} application/json key= v0 feed@post.created")
	})
}

func TestRoutesShareOneOrderAndTheFirstMatchWins(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var notes check.Record[string]
		liked := eventbus.NewTopic[int]("post.liked").WithCodec(decimal{})
		_, err := r.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: "g"},
			liked.Route(noting[int](&notes, "liked")), eventbus.NewTopic[post]("post.*").Route(noting[post](&notes, "other")))
		check.OK(t, err)
		check.OK(t, postCreated.Publish(t.Context(), r, post{ID: "7"}))
		check.OK(t, liked.Publish(t.Context(), r, 5))
		synctest.Wait()
		check.List(t, "handled", notes.All(), "other {7 0} application/json key= v0 g", "liked 5 text/plain key= v0 g")
	})
}

func TestATypedHandlerSeesTheEventAsMiddlewareLeftIt(t *testing.T) {
	key := func(part string) []middleware.Handle {
		return []middleware.Handle{func(next eventbus.Handler) eventbus.Handler {
			return func(ctx context.Context, m *eventbus.Message) error {
				m = m.Clone()
				m.Key += part
				return next(ctx, m)
			}
		}}
	}
	run(t, eventbus.Config{HandleMiddleware: key("bus,")}, func(t *testing.T, r *rig) {
		var notes check.Record[string]
		_, err := r.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: "g", Middleware: key("own")}, postCreated.Route(noting[post](&notes, "got")))
		check.OK(t, err)
		check.OK(t, postCreated.Publish(t.Context(), r, post{}))
		synctest.Wait()
		check.List(t, "handled", notes.All(), "got { 0} application/json key=bus,own v0 g")
	})
}

func TestABodyThatCannotBeReadIsDeadLetteredAtOnceAsItCame(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		_, err := r.SubscribeRoutes(t.Context(), eventbus.Subscription{Group: "g"}, postCreated.Route(func(context.Context, post) error { return nil }))
		check.OK(t, err)
		check.OK(t, r.Publish(t.Context(), &eventbus.Message{Topic: "post.created", Body: []byte("<xml>")}))
		dead := r.deadLetter()
		check.Equal(t, "body", string(dead.Message.Body), "<xml>")
		check.Contains(t, dead.Cause, "decode post.created", "invalid character")
	})
}

func TestAValueThatCannotBeEncodedIsRefused(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		err := eventbus.NewTopic[float64]("ratio").Publish(t.Context(), r, math.NaN())
		check.Is(t, err, eventbus.ErrPermanent)
		check.Names(t, err, "encode ratio")
	})
}
