package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/transport"
)

const (
	largeBody   = 128 << 10
	slowConfirm = 20 * time.Millisecond
	thinLink    = 20e6 // bits a second
)

// link times the confirms of small events and of a large one. Holdfast copes with any result, so none is a failure.
func (g *group) link(ctx context.Context) outcome {
	confirm := g.timeout
	for _, m := range g.events(3) {
		took, err := g.time(ctx, m)
		if err != nil {
			return outcome{check: exam.Link, err: err}
		}
		confirm = min(confirm, took)
	}
	o := outcome{check: exam.Link, detail: fmt.Sprintf("a confirm takes %v", confirm.Round(100*time.Microsecond))}
	if confirm >= slowConfirm {
		o.status = exam.Note
		o.detail += "; each Publish waits for that round trip, so send batches or publish from several goroutines"
	}

	large := g.events(1)[0]
	large.ContentType, large.Body = "application/octet-stream", make([]byte, largeBody)
	rand.Read(large.Body) // so that it does not compress
	took, err := g.time(ctx, large)
	switch rate := 8 * largeBody / max(took-confirm, time.Microsecond).Seconds(); {
	case err != nil:
		o.status = exam.Note
		o.detail += fmt.Sprintf("; an event of %d KiB was not confirmed: %v", largeBody>>10, err)
	case rate < thinLink:
		o.status = exam.Note
		o.detail += fmt.Sprintf("; large events go at about %.1f Mbit/s, so one of 1 MB takes %.1f s", rate/1e6, 8e6/rate)
	}
	return o
}

func (g *group) time(ctx context.Context, m *transport.Message) (time.Duration, error) {
	began := time.Now()
	err := g.send(ctx, m)
	return time.Since(began), err
}
