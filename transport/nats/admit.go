package nats

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/core/pace"
)

// maxLookUps bounds the retry records that a feed asks for at once.
const maxLookUps = 32

// keepAdmitting passes deliveries on in the order that they came.
func (f *feed) keepAdmitting(ctx context.Context) {
	for {
		first, err := f.arrived.Take(ctx)
		if err != nil {
			return
		}
		waiting := append([]*delivery{first}, f.arrived.Remove(func(*delivery) bool { return true })...)
		for batch := range slices.Chunk(waiting, maxLookUps) {
			f.loadRecords(ctx, batch)
			for _, d := range batch {
				if !f.insist(ctx, d) {
					return
				}
			}
		}
	}
}

// loadRecords overlaps the round trips, which would otherwise set the pace of a group with many retries.
func (f *feed) loadRecords(ctx context.Context, batch []*delivery) {
	var lookUps errgroup.Group
	for _, d := range batch {
		if f.needsRecord(d) {
			lookUps.Go(func() error { return d.loadRecord(ctx) })
		}
	}
	_ = lookUps.Wait() // admit asks again for what failed, and reports it
}

func (f *feed) needsRecord(d *delivery) bool {
	return !d.lookedUp && !f.group.sub.ReadOnly && (d.meta.NumDelivered > 1 || len(f.postponed) > 0 && f.postponed[d.recordSubject()] > 0)
}

// insist tries until d is admitted or taken back. It returns false if ctx ends first.
func (f *feed) insist(ctx context.Context, d *delivery) bool {
	pauses := pace.Backoff()
	for d.claim.Err() == nil {
		err := f.admit(ctx, d)
		if err == nil || d.claim.Err() != nil {
			break
		}
		f.c.report(f.s, f.group, err)
		if !pace.Sleep(ctx, pauses.NextBackOff()) {
			return false
		}
	}
	return true
}

func (f *feed) admit(ctx context.Context, d *delivery) error {
	if changes := f.c.changes.Load(); changes != f.changes || !f.wants(d) && d.came.After(f.patternsAt) {
		// Another member may have added the pattern that brought it, or an operator taken it away.
		asked := time.Now()
		info, err := f.check(ctx)
		if err != nil {
			return err
		}
		f.patterns, f.patternsAt, f.changes = patternsOf(info), asked, changes
	}
	if f.needsRecord(d) {
		if err := d.loadRecord(ctx); err != nil {
			return err
		}
	}
	if d.finished || !f.wants(d) || d.isMarker() {
		err := d.forget()
		if err == nil {
			d.end(nil)
		}
		return err
	}
	// The nak that carried the delay was lost or rewound, or a restarted server rounded its time.
	if time.Now().Before(d.record.Due) {
		err := d.putOff(ctx, d.record)
		if err == nil {
			d.end(nil)
		}
		return err
	}
	f.c.box.Put(d)
	return nil
}

// wants takes a replay even if its pattern has been taken away since: it has no other copy.
func (f *feed) wants(d *delivery) bool {
	return f.borrowed || !d.deadAt.IsZero() || match.Any(f.patterns, d.topic)
}

// isMarker reports whether d is the server's own note that a subject of a joined stream has become empty.
func (d *delivery) isMarker() bool {
	return d.feed.group.joined && len(d.raw.Data) == 0 && d.raw.Header.Get(jetstream.MarkerReasonHeader) != ""
}
