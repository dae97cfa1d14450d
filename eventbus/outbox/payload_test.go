package outbox_test

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
)

func TestTheTableHoldsAnEventPacked(t *testing.T) {
	keys, err := payload.ParseKeys("k1:" + base64.StdEncoding.EncodeToString(make([]byte, 32)))
	check.OK(t, err)
	packer, err := payload.New(payload.Config{Keys: keys, Compression: payload.Zstd})
	check.OK(t, err)
	private, large := eventbus.NewTopic[string]("diagnosed").RequireEncryption(), strings.Repeat("fracture ", 1<<18)
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		bus := bustest.New(t, bustest.Config{Bus: eventbus.Config{Payload: packer}})
		plain, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect})
		check.OK(t, err)
		box, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, Payload: inside.Of(bus).Payload})
		check.OK(t, err)
		_, err = outbox.NewRelay(plain, bus.Bus, outbox.RelayConfig{})
		check.Names(t, err, "the bus has a Payload and the outbox has none")

		tx := db.Tx(t)
		err = private.Publish(t.Context(), plain.In(tx), "fracture")
		check.Is(t, err, transport.ErrPermanent)
		check.Names(t, err, "must be encrypted")
		check.OK(t, private.Publish(t.Context(), box.In(tx), large)) // over MaxEventBytes until it is packed
		check.OK(t, tx.Commit())
		var record []byte
		check.OK(t, db.QueryRowContext(t.Context(), "SELECT record FROM holdfast_outbox").Scan(&record))
		check.Equal(t, "whether the row is legible", bytes.Contains(record, []byte("fracture")), false)

		r.Outbox = box
		r.relay(bus.Bus, outbox.RelayConfig{})
		check.Eventually(t, "the event is sent", func() bool { return len(bus.Messages("#")) == 1 })
		check.Equal(t, "whether it is whole", bustest.Published(bus, private)[0] == large, true)
	})
}
