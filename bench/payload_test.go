package bench

import (
	"encoding/base64"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware/payload"
)

// BenchmarkEncryption sets a bus that encrypts beside one that does not, on RabbitMQ.
func BenchmarkEncryption(b *testing.B) {
	encrypting := contender{"Encrypted", func(t *trial, l load) client {
		keys, err := payload.ParseKeys("2027-01:" + base64.StdEncoding.EncodeToString(make([]byte, 32)))
		t.must(err)
		packer, err := payload.New(payload.Config{Keys: keys})
		t.must(err)
		return newBus(t, openRabbit(t), eventbus.Config{Payload: packer}, l, eventbus.Subscription{Prefetch: l.prefetch()})
	}}
	table := [][]string{{"Events a second on RabbitMQ", "Plain", encrypting.name, "× plain"}}
	for _, row := range []struct {
		name, title string
		do          work
		target      float64
	}{
		{"batch", "One caller, batches of 500", publishes(usual, 1, batch), 0.85},
		{"large", "16 KiB events, 64 callers", publishes(load{size: 16 << 10, keys: 1000}, 64, 1), 0},
		{"consume", "Consuming", consumes(usual, 30_000), 0},
	} {
		b.Run(row.name, func(b *testing.B) {
			all := race(b, []contender{holdfast(openRabbit), encrypting}, row.do)
			plain, encrypted := all[ours], all[encrypting.name]
			judged := comparison{line: line{measure: rate}}.against(rate.ratio(encrypted, plain), row.target)
			table = append(table, []string{row.title, rate.median(plain), rate.median(encrypted), judged})
		})
	}
	printTable(table)
}
