package contract_test

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
)

func TestEveryCommittedVersionMustStayReadable(t *testing.T) {
	v1 := topic[order]()
	v2 := next[renamed](v1)
	testChanges(t, []change{
		{"RaisedWithAnUpgrade", with(v1), with(v2), ""},
		{"RaisedTwice", with(v1), with(next[removed](v2)), ""},
		{"RaisedWithNone", with(v1), with(topic[renamed]().WithSchemaVersion(2)), "no longer reads version 1"},
		{"RaisedFromAnotherType", with(v1), with(next[renamed](topic[removed]())), `version 1: the field "total" was removed`},
		{"OldTypeEdited", with(v2), with(next[renamed](topic[retyped]())), "Stored events of version 1 do not change"},
		{"UpgradeDropped", with(v2), with(topic[renamed]().WithSchemaVersion(2)), "give WithSchemaVersion an Upgrade from it"},
		{"UpgradeDroppedByAPublisher", shop.Publishes(v2), shop.Publishes(topic[renamed]().WithSchemaVersion(2)), "no longer reads version 1"},
		{"Lowered", with(v2), with(v1), "went back from version 2 to version 1"},
		{"CurrentTypeEdited", with(v2), with(next[removed](v1)), "make it version 3"},
		{"BothArePublished", shop.Publishes(v1), shop.Publishes(topic[renamed]().WithSchemaVersion(2), v1), ""},
	})
}

func TestATopicsRulesAreCompared(t *testing.T) {
	plain := topic[order]()
	strict, private := plain.Strict(), plain.RequireEncryption()
	cbor := plain.WithCodec(custom[order]{contentType: "application/cbor"})
	testChanges(t, []change{
		{"StrictGainsAField", with(strict), with(topic[optional]().Strict()), `"note" is new, and a strict reader`},
		{"StrictDroppedAtTheSameTime", with(strict), of[optional](), `"note" is new, and a strict reader`},
		{"StrictGainsAFieldInANewVersion", with(strict), with(next[optional](strict).Strict()), ""},
		{"NowStrict", with(plain), with(strict), ""},
		{"NowEncrypted", with(plain), with(private), "encryption is now required"},
		{"NowEncryptedInANewVersion", with(plain), with(next[order](plain).RequireEncryption()), "version 1: encryption is now required"},
		{"NoLongerEncrypted", with(private), with(next[order](private)), "no longer requires encryption"},
		{"KeyAdded", with(plain), with(plain.WithKey(func(o order) string { return o.ID })), ""},
		{"KeyDropped", with(plain.WithKey(func(o order) string { return o.ID })), with(plain), "no longer has a key"},
		{"ContentType", with(plain), with(cbor), `from "application/json" to "application/cbor"`},
		{"ContentTypeInANewVersion", with(cbor), with(next[order](cbor)), ""},
		{"FieldBehindACodec", with(cbor), with(topic[removed]().WithCodec(custom[removed]{contentType: "application/cbor"})), `"total" was removed`},
	})
}

func TestWhatOthersWaitForCannotBeRemoved(t *testing.T) {
	in := shop.Subscribes
	mail, route := eventbus.Subscription{Group: "mail"}, topic[order]().Route(nil)
	priced := eventbus.NewTopic[order]("order.priced")
	price := eventbus.NewFunction(topic[order](), priced)
	served := in(mail, price.Route(nil, func(_ context.Context, o order) (order, error) { return o, nil }))
	testChanges(t, []change{
		{"Topic", shop.Publishes(priced), shop, "topic order.priced is no longer published"},
		{"NewTopic", shop, of[order](), ""},
		{"Route", in(mail, route), shop, "no longer handled by the group mail"},
		{"Group", in(mail, route), in(eventbus.Subscription{Group: "post"}, route), "Group.Rename"},
		{"Service", in(eventbus.Subscription{}, route), contract.New("store", "1").Subscribes(eventbus.Subscription{}, route), "the group shop@order.placed"},
		{"Ordered", in(mail, route), in(eventbus.Subscription{Group: "mail", Ordered: true}, route), "changed its setting Ordered"},
		{"Ephemeral", in(eventbus.Subscription{Ephemeral: true}, route), shop, ""},
		{"WiderPattern", in(mail, route), in(mail, eventbus.NewTopic[order]("order.*").Route(nil)), ""},
		{"WiderPatternOfAnotherType", in(mail, route), in(mail, eventbus.NewTopic[retyped]("order.*").Route(nil)), "changed its type"},
		{"NarrowerPattern", in(mail, eventbus.Route{Topic: "order.#"}), in(mail, eventbus.Route{Topic: "order.*"}), "order.# is no longer handled"},
		{"NowUntyped", in(mail, route), in(eventbus.Subscription{Group: "mail", Topics: []string{"order.placed"}}), ""},
		{"Answer", served, in(mail, route).Publishes(priced), "no longer answered"},
		{"EphemeralAnswer", in(eventbus.Subscription{Ephemeral: true}, price.Route(nil, nil)), shop.Publishes(priced), "no longer answered"},
		{"Request", shop.Publishes(price), shop, ""},
		{
			"Reply", shop.Publishes(price), shop.Publishes(eventbus.NewFunction(topic[order](), eventbus.NewTopic[removed]("order.priced"))),
			`the reply to order.placed, version 1: the field "total" was removed`,
		},
		{
			"OneOfTwoViews", of[order]().Subscribes(mail, topic[removed]().Route(nil)), of[order]().Subscribes(mail, topic[struct{}]().Route(nil)),
			`the field "id" was removed`,
		},
	})
}

func TestARouteThatAnEarlierPatternHidesDoesNotCount(t *testing.T) {
	in, mail := shop.Subscribes, eventbus.Subscription{Group: "mail"}
	route, pattern := topic[order]().Route(nil), eventbus.NewTopic[retyped]("order.*").Route(nil)
	testChanges(t, []change{
		{"PatternFirst", in(mail, route), in(mail, pattern, route), `"total" changed its type`},
		{"PatternLast", in(mail, route), in(mail, route, pattern), ""},
	})
}

func TestEveryPublisherOfACommittedVersionMustFitIt(t *testing.T) {
	v1, other := topic[order](), topic[renamed]()
	both := shop.Publishes(v1, other)
	price := eventbus.NewFunction(eventbus.NewTopic[order]("cart.price"), other)
	testChanges(t, []change{
		{"SecondType", shop.Publishes(v1), both, `topic order.placed, version 1: the field "total" was renamed`},
		{"OutputOfAFunction", shop.Publishes(v1), shop.Publishes(v1).Subscribes(eventbus.Subscription{}, price.Route(nil, nil)), "was renamed"},
		{"SecondTypeThatFits", shop.Publishes(v1), shop.Publishes(v1, topic[optional]()), ""},
		{"BothWereCommitted", both, both.Publishes(eventbus.NewTopic[order]("order.paid")), ""},
	})
}
