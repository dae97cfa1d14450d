package consume

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// job is a delivery that the engine holds. The subscription's prefetch bounds how many there are.
type job struct {
	*transport.Delivery
	id, topic string // the handler may change the message
	line      *line  // nil unless it is retried in place
	batch     *Batch
	arrived   time.Time // kept only under a MaxHeld
	growth    int       // the size of its body once unpacked, under a MaxUnpacked
	number    uint64    // among those that were received

	retries, returns int // they go up with each attempt in place

	attempt *attempt // the latest
	first   attempt  // part of the job, so that the usual single attempt costs no allocation
	seat    *seat    // while it is parked
	rest    alarm

	origin
	stage      stage
	void       bool // an earlier event of its key must be tried again, so this attempt does not count
	unmatched  bool // this member has been found to have no handler for it
	handedOver bool // to ReadOnly.DeadLetter
}

type stage uint8

const (
	waiting  stage = iota // for the earlier events of its key
	ready                 // for a worker
	running               // in its chain
	parked                // for its batch, or in it
	decided               // and waits for the earlier events of its key
	settling              // or waiting to be tried again in place
)

// lost reports whether the broker has taken the delivery back.
func (j *job) lost() bool { return j.Claim.Err() != nil }

// line is the unsettled deliveries of one key. Only the first is ever settled, and it is never released, which
// would let the next pass it. What is left goes back in order when the consumer closes or the claim ends.
type line struct {
	key  string
	jobs []*job

	scan, next int // takeBatch's place in jobs, and the scan that it is of
}

func (l *line) indexOf(j *job) int {
	i, _ := slices.BinarySearchFunc(l.jobs, j.number, func(j *job, number uint64) int { return cmp.Compare(j.number, number) })
	return i
}

type queues struct {
	ready   fifo
	lines   map[string]*line
	due     fifo // for settling
	resting map[*job]struct{}
	spent   map[string]int // by ID, the retries in place of the events that were given back
}

func (e *Engine) enqueue(d *transport.Delivery, o origin) {
	m := d.Message
	j := &job{Delivery: d, id: m.ID, topic: m.Topic, number: e.received, retries: d.Retries, returns: d.Returns, origin: o}
	if e.cfg.MaxHeld > 0 {
		j.arrived = e.clock.Now()
	}
	if e.cfg.MaxUnpacked > 0 {
		j.growth = packing.Growth(m)
	}
	if e.cfg.BatchOf != nil {
		j.batch = e.cfg.BatchOf(m)
	}
	if !e.inPlace() {
		e.makeReady(j)
		return
	}
	key := e.lineKey(j)
	if j.line = e.lines[key]; j.line == nil {
		j.line = &line{key: key}
	}
	if spent, found := e.spent[j.id]; found {
		j.retries = max(j.retries, spent)
		delete(e.spent, j.id)
	}
	l := j.line
	if n := len(l.jobs); n > 0 && l.jobs[n-1].lost() { // the claims of a key end together
		l.jobs = slices.DeleteFunc(l.jobs, func(j *job) bool { return j.stage == waiting && j.lost() })
		if len(l.jobs) > 0 && l.jobs[0].lost() {
			l.jobs[0].rest.fire()
		}
	}
	l.jobs, e.lines[l.key] = append(l.jobs, j), l
	e.follow(l, len(l.jobs)-1)
}

// follow makes the event at i ready if it is the first of its key, or can follow the one before into its batch.
func (e *Engine) follow(l *line, i int) {
	if i == len(l.jobs) || l.jobs[i].stage != waiting {
		return
	}
	if j := l.jobs[i]; i == 0 || j.batch != nil && j.batch == l.jobs[i-1].batch && (l.jobs[i-1].stage == parked || l.jobs[i-1].succeeded()) {
		e.makeReady(j)
	}
}

func (e *Engine) makeReady(j *job) {
	j.stage = ready
	e.ready.push(j)
}

// advance takes the next step for a key. An event may follow the earlier ones of its key into their batch.
func (e *Engine) advance(l *line) {
	for i, j := range l.jobs {
		switch {
		case j.stage == waiting:
			e.follow(l, i)
		case j.stage == decided && i == 0:
			j.stage = settling
			e.due.push(j)
		case j.stage == parked, j.succeeded():
			continue
		}
		return
	}
}

func (j *job) succeeded() bool {
	return j.stage == decided && j.attempt.outcome.Action == transport.Ack
}

// again has j attempted once more in its place.
func (e *Engine) again(j *job) {
	j.stage, j.void = waiting, false
	e.advance(j.line)
}

// holdUp voids what the later events of j's key have done in its batch.
func (e *Engine) holdUp(j *job) {
	if j.batch == nil {
		return
	}
	for _, later := range j.line.jobs[j.line.indexOf(j)+1:] {
		switch later.stage {
		case ready:
			later.stage = waiting
			e.ready.deleteFunc(func(other *job) bool { return other == later })
		case decided:
			later.stage, later.void = settling, true
			e.due.push(later)
		case parked, running:
			later.void = true
		}
	}
	e.ejectVoid(j)
}

// forget ends the engine's hold on j.
func (e *Engine) forget(j *job) {
	e.letGo(j)
	l := j.line
	if l == nil {
		return
	}
	if l.jobs[0] == j {
		l.jobs[0], l.jobs = nil, l.jobs[1:]
	} else {
		l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
	}
	if len(l.jobs) == 0 {
		delete(e.lines, l.key)
	}
	e.advance(l)
}

// decided takes the outcome of j's attempt.
func (e *Engine) decided(j *job, o verdict.Outcome) {
	e.vacate(j)
	e.end(j)
	j.attempt.outcome = o
	if !e.breaker.doubts(j) {
		e.conclude(j)
	}
}

func (e *Engine) conclude(j *job) {
	if j.line != nil && !j.void {
		j.stage = decided
		e.advance(j.line)
		return
	}
	j.stage = settling
	e.due.push(j)
}

// fifo is a queue of jobs that reuses its memory while it is short.
type fifo struct{ jobs []*job }

func (q *fifo) len() int                       { return len(q.jobs) }
func (q *fifo) push(j *job)                    { q.jobs = append(q.jobs, j) }
func (q *fifo) deleteFunc(del func(*job) bool) { q.jobs = slices.DeleteFunc(q.jobs, del) }

func (q *fifo) take(i int) *job {
	j := q.jobs[i]
	if i == 0 && len(q.jobs) > 1 {
		q.jobs[0], q.jobs = nil, q.jobs[1:]
	} else {
		q.jobs = slices.Delete(q.jobs, i, i+1)
	}
	return j
}
