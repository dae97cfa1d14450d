package eventbus_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

type (
	personV1 struct {
		Name string `json:"name"`
	}
	personV2 struct {
		First string `json:"first"`
		Last  string `json:"last"`
	}
	person struct{ First, Last, Locale string }
)

func splitName(p personV1) (personV2, error) {
	first, last, found := strings.Cut(p.Name, " ")
	if !found {
		return personV2{}, errors.New("the name has one part")
	}
	return personV2{first, last}, nil
}

func addLocale(p personV2) (person, error) { return person{p.First, p.Last, "en"}, nil }

var (
	joinedV1 = eventbus.NewTopic[personV1]("joined")
	joinedV2 = eventbus.NewTopic[personV2]("joined").WithSchemaVersion(2, eventbus.Upgrade(joinedV1, splitName))
	joined   = eventbus.NewTopic[person]("joined").WithSchemaVersion(3, eventbus.Upgrade(joinedV2, addLocale))
)

// collect has the group "g" handle a topic, and returns what it is given.
func collect[T any](r *rig, s eventbus.Subscription, topic eventbus.Topic[T]) *check.Record[T] {
	r.t.Helper()
	got := &check.Record[T]{}
	r.join(s, topic.Route(func(ctx context.Context, v T) error {
		check.Equal(r.t, "the attempt", eventbus.DeliveryFrom(ctx).Attempt, 1)
		got.Add(v)
		return nil
	}))
	return got
}

// join puts the routes in the group "g".
func (r *rig) join(s eventbus.Subscription, routes ...eventbus.Route) *eventbus.Consumer {
	r.t.Helper()
	s.Group = "g"
	return r.route(s, routes...)
}

func emit[T any](r *rig, topic eventbus.Topic[T], values ...T) {
	r.t.Helper()
	for _, v := range values {
		check.OK(r.t, topic.Publish(r.t.Context(), r, v))
	}
	pass(0)
}

func TestAHandlerSeesOnlyTheCurrentType(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		got := collect(r, eventbus.Subscription{}, joined)
		emit(r, joinedV1, personV1{"A B"})
		emit(r, joinedV2, personV2{"C", "D"})
		emit(r, joined, person{"E", "F", "de"})
		check.List(t, "the values", got.All(), person{"A", "B", "en"}, person{"C", "D", "en"}, person{"E", "F", "de"})
	})
}

func TestTheVersionTravelsInAHeaderUnlessItIsTheFirst(t *testing.T) {
	first, err := joinedV1.WithSchemaVersion(1).Message(personV1{})
	check.OK(t, err)
	check.Equal(t, "headers of version 1", len(first.Headers), 0)
	third, err := joined.WithVersion(func(person) int64 { return 7 }).Message(person{})
	check.OK(t, err)
	check.Same(t, "headers of version 3", third.Headers, map[string]string{"hf-schema-version": "3"})
	check.Equal(t, "the entity's version", third.Version, 7)
}

// asking notes the subscription that the bus asks its transport for.
type asking struct {
	*broker
	asked *transport.Subscription
}

func (a asking) Subscribe(ctx context.Context, s transport.Subscription) (transport.Consumer, error) {
	*a.asked = s
	return a.broker.Subscribe(ctx, s)
}

func TestVersion1OfThePatternsThatNameSchemaVersions(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		var asked transport.Subscription
		bus, err := eventbus.New(asking{r.broker.peer(), &asked}, eventbus.Config{})
		check.OK(t, err)
		defer bus.Close(t.Context())
		collect(&rig{Bus: bus, t: t}, eventbus.Subscription{}, joined)
		check.List(t, "the topics", asked.Topics, "joined")
		check.List(t, "what the member handles", asked.Handles, "joined", "~v2.joined", "~v3.joined")
	})
}

func TestADirectUpgradeGoesBeforeAChain(t *testing.T) {
	direct := func(p personV1) (person, error) { return person{First: p.Name}, nil }
	topic := joined.WithSchemaVersion(3, eventbus.Upgrade(joinedV2, addLocale), eventbus.Upgrade(joinedV1, direct))
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		got := collect(r, eventbus.Subscription{}, topic)
		emit(r, joinedV1, personV1{"Cher"})
		check.List(t, "the values", got.All(), person{First: "Cher"})
	})
}

func TestAnEventThatCannotBeUpgradedIsDeadLetteredWithTheReason(t *testing.T) {
	alone := eventbus.NewTopic[person]("joined").WithSchemaVersion(2)
	for _, c := range []struct {
		topic               eventbus.Topic[person]
		body, version, want string
	}{
		{alone, `{"name":"A B"}`, "", "schema version 1, and no upgrade leads from that to version 2"},
		{joined, `{"name":"Cher"}`, "", "upgrade from schema version 1: the name has one part"},
		{joined, `{"name":7}`, " 1 ", "cannot unmarshal number"},
		{joined, `{}`, "v2", `the header hf-schema-version is "v2"`},
		{joined, `{}`, "0", "a whole number from 1"},
		{joined, `{}`, "99999999999", "a whole number from 1"},
	} {
		run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
			got := collect(r, eventbus.Subscription{}, c.topic)
			m := &eventbus.Message{Topic: "joined", Body: []byte(c.body)}
			if c.version != "" {
				m.Headers = map[string]string{"hf-schema-version": c.version}
			}
			check.OK(t, r.Publish(t.Context(), m))
			dead := r.deadLetter()
			check.Contains(t, dead.Cause, c.want)
			check.Equal(t, "the dead letter's body", string(dead.Message.Body), c.body)
			check.List(t, "the values", got.All())
		})
	}
}

func TestAWrongDeclarationIsRefusedByName(t *testing.T) {
	topic, up := eventbus.NewTopic[personV2]("joined"), eventbus.Upgrade(joinedV1, splitName)
	for want, bad := range map[string]eventbus.Topic[personV2]{
		"the schema version is 0":         topic.WithSchemaVersion(0),
		"not older than version 1":        topic.WithSchemaVersion(1, up),
		"two upgrades are from version 1": topic.WithSchemaVersion(3, up, up),
		"another topic, left":             topic.WithSchemaVersion(2, eventbus.Upgrade(eventbus.NewTopic[personV1]("left"), splitName)),
		"has no function":                 topic.WithSchemaVersion(2, eventbus.Upgrade[personV1, personV2](joinedV1, nil)),
		"an Upgrader is empty":            topic.WithSchemaVersion(2, eventbus.Upgrader[personV2]{}),
		"the schema version is -1":        topic.WithSchemaVersion(2, eventbus.Upgrade(joinedV1.WithSchemaVersion(-1), splitName)),
		"DecodeStrict":                    topic.WithCodec(scrambled[personV2]{}).Strict(),
	} {
		run(t, eventbus.Config{Service: "s"}, func(t *testing.T, r *rig) {
			err := bad.Publish(t.Context(), r, personV2{})
			check.Is(t, err, eventbus.ErrPermanent)
			check.Names(t, err, "joined", want)
			_, err = bad.Subscribe(t.Context(), r.Bus, func(context.Context, personV2) error { return nil })
			check.Names(t, err, want)
			_, err = eventbus.NewFunction(joinedV1, bad).Subscribe(t.Context(), r.Bus, func(context.Context, personV1) (personV2, error) { return personV2{}, nil })
			check.Names(t, err, want)
		})
	}
}

func orderedOrNot(t *testing.T, test func(*testing.T, *rig, eventbus.Subscription)) {
	for _, ordered := range []bool{false, true} {
		t.Run("Ordered="+strconv.FormatBool(ordered), func(t *testing.T) {
			run(t, eventbus.Config{}, func(t *testing.T, r *rig) { test(t, r, eventbus.Subscription{Ordered: ordered}) })
		})
	}
}

func TestANewerEventWaitsAtNoCostForANewerMember(t *testing.T) {
	orderedOrNot(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		old := collect(r, s, joinedV1)
		emit(r, joinedV2, personV2{"A", "B"})
		pass(9 * time.Minute)
		check.Equal(t, "warnings", r.log.Count("no member is known to read this schema version"), 1)
		check.Contains(t, r.Health().Consumers[0].Reason, `"joined" has schema version 2, which no member has read for`)

		got := collect(r, s, joined)
		pass(time.Minute)
		check.List(t, "the newer member's values", got.All(), person{"A", "B", "en"})
		check.List(t, "the older member's values", old.All())
		check.Equal(t, "health", r.Health().Condition, eventbus.Healthy)
		check.Equal(t, "failures", r.Stats().Retried+r.Stats().DeadLettered, 0)
	})
}

func TestALongCanaryOfANewVersionDeadLettersNothing(t *testing.T) {
	orderedOrNot(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		r.join(s, joinedV1.BatchRoute(eventbus.Batch{Size: 10}, func(context.Context, []personV1) error { return errBoom }))
		collect(r, s, joinedV1)
		canary := collect(r, s, joinedV2)
		for range 200 {
			emit(r, joinedV2, personV2{"A", "B"})
			pass(5 * time.Second)
		}
		pass(time.Minute)
		check.Equal(t, "events of the canary", len(canary.All()), 200)
		check.Equal(t, "warnings", r.log.Count("level=WARN"), 0)
	})
}

func TestANewerEventThatNoMemberReadsIsDeadLetteredInTheEnd(t *testing.T) {
	orderedOrNot(t, func(t *testing.T, r *rig, s eventbus.Subscription) {
		check.OK(t, r.subscribe(eventbus.Subscription{Ordered: s.Ordered}, succeed).Stop(t.Context()))
		collect(r, s, joinedV2)
		check.OK(t, r.Group("g").Unbind(t.Context(), "#")) // which must not make the event pass for an unwanted one
		emit(r, joined, person{})
		pass(11 * time.Minute)
		check.Contains(t, r.deadLetter().Cause, "schema version 3, and this program reads up to version 2", "10m0s", "replay")
	})
}

func TestANewerRequestIsLeftToAMemberThatCanAnswerIt(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		out := eventbus.NewTopic[string]("greeted")
		older, newer := eventbus.NewFunction(joinedV1, out), eventbus.NewFunction(joinedV2, out)
		r.join(eventbus.Subscription{}, older.Route(r.Bus, func(context.Context, personV1) (string, error) { return "old", nil }))
		var answer string
		asked := start(func() (err error) { answer, err = newer.Request(t.Context(), r.Bus, personV2{"A", "B"}); return err })
		check.Is(t, asked(), errWaiting)
		r.join(eventbus.Subscription{}, newer.Route(r.Bus, func(_ context.Context, p personV2) (string, error) { return p.Last, nil }))
		pass(20 * time.Second)
		check.OK(t, asked())
		check.Equal(t, "the answer", answer, "B")
	})
}

func TestAReplyIsUpgradedToo(t *testing.T) {
	run(t, eventbus.Config{}, func(t *testing.T, r *rig) {
		in := eventbus.NewTopic[int]("find")
		r.join(eventbus.Subscription{}, eventbus.NewFunction(in, joinedV2).Route(r.Bus, func(context.Context, int) (personV2, error) {
			return personV2{"A", "B"}, nil
		}))
		got, err := eventbus.NewFunction(in, joined).Request(t.Context(), r.Bus, 1)
		check.OK(t, err)
		check.Equal(t, "the reply", got, person{"A", "B", "en"})
		_, err = eventbus.NewFunction(in, joinedV1).Request(t.Context(), r.Bus, 1)
		check.Names(t, err, "schema version 2")
	})
}
