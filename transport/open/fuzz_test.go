package open_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/driver/endpoint"
	"github.com/holdfast/holdfast/transport/open"
)

// Nothing here connects: New does no I/O.
func FuzzNoURLShowsItsPassword(f *testing.F) {
	const secret = "s3cr3tw0rd"
	schemes := []string{"amqp", "amqps", "nats", "tls", "kafka", "kafkas", " AMQP", "http"}
	for scheme := range uint8(len(schemes)) {
		for _, odd := range []string{"", "@", "/", "?", "#", "%", " ", ":", "://", "1/", "@h/", "@h?", "]", ","} {
			f.Add(scheme, "user", odd, odd, "localhost:1")
		}
		f.Add(scheme, "", "", "", "[::1]:1/v?heartbeat=x&auth_mechanism=y")
	}
	f.Fuzz(func(t *testing.T, scheme uint8, user, before, after, rest string) {
		if strings.Contains(user+" "+rest, secret) {
			return
		}
		urls := []string{schemes[int(scheme)%len(schemes)] + "://" + user + ":" + before + secret + after + "@" + rest}
		tr, err := open.New(open.Config{URLs: urls})
		if shown := fmt.Sprintf("%v %+v %#[2]v %v", err, tr, endpoint.Redact(urls)); strings.Contains(shown, secret) {
			t.Errorf("%q is shown as %s", urls[0], shown)
		}
		if err == nil {
			_ = tr.Close(t.Context())
		}
	})
}
