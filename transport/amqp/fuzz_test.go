package amqp

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func FuzzAMessageSurvivesItsProperties(f *testing.F) {
	f.Add("order-7", "shop", "42", "tenant", "a", int64(1), int64(1770000000), uint32(1))
	f.Add("019c21ac-e9cb-76f8-956b-3c4d5e6f7081", "", "\xff", "x-death-", "", int64(0), int64(0), uint32(0))
	f.Add("00000000-0000-7000-8000-000000000000", "", "", "a", "", int64(0), int64(-1), uint32(5))
	f.Fuzz(func(t *testing.T, id, short, key, name, value string, version, seconds int64, nanos uint32) {
		m := &transport.Message{
			ID: id, Topic: "t", Key: key, Source: short, ContentType: short, CorrelationID: short, CausationID: short,
			Headers: map[string]string{name: value}, Version: version, Time: time.Unix(seconds, int64(nanos%1e9)).UTC(),
		}
		if m.Validate() != nil || reserved(name) || id == "" || m.Time.IsZero() { // Publish fills in the last two
			return
		}
		first := asDelivered(encode(m, amqp091.Table{}))
		check.Same(t, "the event", decode(first, m.Topic), m)
		dead := new(Config).readDead(*asDelivered(encodeCopy(first, m.Topic, "q", transport.Settlement{Action: transport.DeadLetter, Cause: value})))
		check.Same(t, "its dead letter", dead.show().Message, m)
		check.Same(t, "its replay", decode(asDelivered(dead.replay()), m.Topic), m)
	})
}

func FuzzAHeaderOfAnyTypeIsReadWithNoNegativeCount(f *testing.F) {
	for _, name := range []string{versionHeader, attemptsHeader, retriesHeader, timeHeader, topicHeader, "x-death", "own"} {
		f.Add(name, "-1", int64(-1), 0.5)
	}
	f.Fuzz(func(t *testing.T, name, s string, n int64, x float64) {
		for _, value := range []any{
			nil, s, []byte(s), n, int8(n), x, time.Unix(n, 0), amqp091.Decimal{Scale: uint8(n), Value: int32(n >> 8)},
			[]any{s, x}, []any{amqp091.Table{s: n, "routing-keys": []any{x}}},
		} {
			d := new(Config).readDead(amqp091.Delivery{Headers: amqp091.Table{name: value}})
			if dead := d.show(); dead.Attempts < 0 || dead.Message.Version < 0 || dead.Message.ID == "" {
				t.Errorf("%#v gives %+v, %+v", value, dead, dead.Message)
			}
		}
	})
}
