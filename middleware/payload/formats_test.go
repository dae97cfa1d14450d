package payload_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport"
)

// Salts, nonces and names are random, so of what is written today only the frame and the headers can be the same.
func TestVersion1OfPackedEvents(t *testing.T) {
	data, err := os.ReadFile("testdata/v1/events.json")
	check.OK(t, err)
	var samples map[string]*transport.Message
	check.OK(t, json.Unmarshal(data, &samples))
	reader := packer(t, payload.Config{Keys: ring(t, "k1"), Store: dir(t, "testdata/v1/store")})
	for steps, cfg := range configs(t, dir(t, t.TempDir())) {
		sample := samples[steps]
		plain, err := reader.Unpack(t.Context(), sample)
		check.OK(t, err)
		check.Equal(t, steps, plain.ContentType+string(plain.Body), "application/json"+text)

		today, frame := pack(t, packer(t, cfg), event(text)), 17+len("application/json")
		today.Body, sample.Body = today.Body[:frame], sample.Body[:frame]
		check.Same(t, steps, today, sample)
	}
}
