package kafka

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// These tests are of orders of events that a broker cannot be made to bring about on cue.

func TestAReaderAtAPartitionsEndTakesTurnsWithThoseInItsBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		s := &session{ctx: ctx, fetchers: map[string]*fetcher{}}
		f := s.fetcher("broker")
		f.running[short] = true // this test is both loops
		wish := func(offset int64) {
			f.running[long] = true
			go func() { _, _ = f.fetch(ctx, wish{place: place{offset: offset}}, nil) }()
			synctest.Wait()
		}
		wish(1000)
		var asked []int64
		for backlog := range int64(4) {
			reads := f.pick(long)
			asked = append(asked, reads[0].offset)
			f.deliver(long, &fetchAnswer{}, nil)
			wish(backlog)
		}
		check.List(t, "offsets", asked, 1000, 1000, 0, 1000)
	})
}

func TestARepeatIsNotSentWhenTheBatchAheadOfItIsWithdrawn(t *testing.T) {
	ahead, repeat := &batch{ended: make(chan *batch, 1)}, &batch{repeats: true, ended: make(chan *batch, 1)}
	st := &stream{waiting: []*batch{ahead, repeat}}
	p := producer{streams: map[partition]*stream{{}: st}}
	p.withdraw([]*batch{ahead}, errors.New("its caller gave up"))
	check.Equal(t, "there is a batch to send", st.ready(), false)
	check.Is(t, repeat.err, errAgain)
}
