package faultnet

import (
	"bytes"
	"io"
	"testing"
	"time"
)

func TestAWireKeepsOrderAndIsNeverFasterThanItsShape(t *testing.T) {
	target := listen(t)
	p, w := New(t, target.Addr().String()), NewWire(Shape{RoundTrip: 20 * time.Millisecond, Jitter: 20 * time.Millisecond, BitsPerSecond: 8e6})
	p.Over(w)
	client, server := connect(t, p, target)
	sent, before, began := bytes.Repeat([]byte("0123456789a"), 20_000), w.BytesUp(), time.Now()
	go func() {
		_, _ = client.Write(sent)
		_ = client.Close() // the close follows the bytes
	}()
	got, err := io.ReadAll(server)
	if err != nil || !bytes.Equal(got, sent) || w.BytesUp()-before != len(sent) {
		t.Errorf("%d of %d bytes arrived, %d were counted, or they changed: %v", len(got), len(sent), w.BytesUp()-before, err)
	}
	if took := time.Since(began); took < 230*time.Millisecond {
		t.Errorf("220 kB took only %v", took)
	}
}

func TestAWireCountsOnlyRoundTripsThatFollowOneAnother(t *testing.T) {
	target := listen(t)
	p, w := New(t, target.Addr().String()), NewWire(Shape{RoundTrip: 2 * time.Millisecond})
	p.Over(w)
	client, server := connect(t, p, target)
	go func() { _, _ = io.Copy(server, server) }()
	for _, c := range []struct{ rounds, together int }{{5, 1}, {1, 100}} {
		before := w.RoundTrips()
		for range c.rounds {
			_, _ = client.Write(make([]byte, c.together))
			if _, err := io.ReadFull(client, make([]byte, c.together)); err != nil {
				t.Fatal(err)
			}
		}
		if got := w.RoundTrips() - before; got != c.rounds {
			t.Errorf("it counted %d round trips, want %d", got, c.rounds)
		}
	}
}
