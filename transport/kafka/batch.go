package kafka

import "github.com/holdfast/holdfast/internal/core/window"

// batch is records of one call for one partition, and their one outcome.
type batch struct {
	partition
	leader  string
	records []*outgoing
	size    int
	err     error

	from    *identity
	repeats bool // see [stream.recognize]
	done    bool
	ended   chan<- *batch // its call's, with room for all
}

// finish needs the producer's mu held.
func (b *batch) finish(err error) {
	b.err, b.done = err, true
	b.ended <- b
}

// enter records that b's records are in a stream's present run. It fails if one of them follows a record that is
// neither there nor stored.
func (b *batch) enter(run *window.Way) bool {
	for i, o := range b.records {
		if !o.step.May(run) {
			b.leave(i)
			return false
		}
		o.step.Went(run)
	}
	return true
}

// leave keeps any record from following the first n of b.
func (b *batch) leave(n int) {
	for _, o := range b.records[:n] {
		o.step.Went(nil)
	}
}

// mingles reports whether b may share a flight with the batches of other calls.
func (b *batch) mingles() bool { return !b.repeats && !b.records[0].alone && !b.records[0].apart }

func (b *batch) setApart() {
	for _, o := range b.records {
		o.apart = true
	}
}

// asked is the name that b's records were sent to, of which its topic may be an alias.
func (b *batch) asked() string { return b.records[0].to.name }
