package natstest

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Limits are an account's. Zero is no limit, except that it has no memory storage.
type Limits struct {
	Storage          int64 // bytes, of all streams
	StreamBytes      int64 // the largest max_bytes of one
	MaxBytesRequired bool
	Streams          int
	Consumers        int // of each stream
	AckPending       int
	Connections      int
}

// Apply is for [Start], or for the options of any other server. It puts clients that give no login in an account
// with these limits.
func (l Limits) Apply(o *server.Options) {
	// An account's limits are unexported, so only a configuration can set them.
	var parsed server.Options
	if err := parsed.ProcessConfigString(fmt.Sprintf(`accounts { tenant {
		users: [{user: tenant, password: tenant}]
		limits {max_connections: %d}
		jetstream {
			max_mem: 0, max_file: %d, disk_max_stream_bytes: %d, max_bytes_required: %t
			max_streams: %d, max_consumers: %d, max_ack_pending: %d
		}
	} }`, cmp.Or(l.Connections, -1), cmp.Or(l.Storage, -1), cmp.Or(l.StreamBytes, -1), l.MaxBytesRequired,
		cmp.Or(l.Streams, -1), cmp.Or(l.Consumers, -1), cmp.Or(l.AckPending, -1))); err != nil {
		panic(err) // no value of l makes it invalid
	}
	o.Accounts, o.Users, o.NoAuthUser = parsed.Accounts, parsed.Users, "tenant"
}

// Hosted gives a server's options what the hosted profile means on NATS: the kinds of limit that a service such as
// Synadia Cloud sets, at the sizes of a small plan.
func Hosted(o *server.Options) {
	Limits{Storage: 2 << 30, StreamBytes: 1 << 30, MaxBytesRequired: true, Streams: 10, Consumers: 100, AckPending: 1000, Connections: 100}.Apply(o)
	o.JetStreamLimits.MaxAckPending, o.JetStreamLimits.MaxRequestBatch = 1000, 100
}

// Reconfigure changes the options, and starts the server again on the same data.
func (s *Server) Reconfigure(change func(*server.Options)) {
	s.tb.Helper()
	s.Stop()
	change(s.options)
	s.Restart()
}

// EditStream changes a stream's settings or limits, as an operator would.
func (s *Server) EditStream(tb testing.TB, name string, change func(*jetstream.StreamConfig)) {
	tb.Helper()
	if err := s.withStream(tb, name, func(js jetstream.JetStream, config jetstream.StreamConfig) error {
		change(&config)
		_, err := js.UpdateStream(tb.Context(), config)
		return err
	}); err != nil {
		tb.Fatalf("natstest: edit stream %q: %v", name, err)
	}
}

// RemakeStream is EditStream for what the server lets no one change. It deletes the stream and makes another.
func (s *Server) RemakeStream(tb testing.TB, name string, change func(*jetstream.StreamConfig)) {
	tb.Helper()
	if err := s.withStream(tb, name, func(js jetstream.JetStream, config jetstream.StreamConfig) error {
		if err := js.DeleteStream(tb.Context(), name); err != nil {
			return err
		}
		change(&config)
		_, err := js.CreateStream(tb.Context(), config)
		return err
	}); err != nil {
		tb.Fatalf("natstest: remake stream %q: %v", name, err)
	}
}

func (s *Server) withStream(tb testing.TB, name string, work func(jetstream.JetStream, jetstream.StreamConfig) error) error {
	conn, err := natsgo.Connect(s.URL(), natsgo.NoReconnect(), natsgo.Timeout(patience))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	if err != nil {
		return err
	}
	stream, err := js.Stream(tb.Context(), name)
	if err != nil {
		return err
	}
	return work(js, stream.CachedInfo().Config)
}
