package consume

import (
	"crypto/rand"
	"encoding/json"
	"math"
	"slices"
	"time"

	limit "golang.org/x/time/rate"
)

const (
	// Members say what they need once for each event that the group may handle, within these bounds.
	minTick, maxTick = 500 * time.Millisecond, 10 * time.Second

	// A member is forgotten when this many of our own notes have come back since its last. Counting those, and not
	// time, keeps a member that is cut off from taking the whole rate.
	forgetAfter = 3

	maxPeers = 1000
)

// note is what a member with work tells the others.
type note struct {
	Member string  `json:"member"`
	Used   float64 `json:"used"`            // attempts a second, lately
	Hungry bool    `json:"hungry,omitzero"` // it had events waiting for the rate
}

type peer struct {
	note
	heard int // rate.echoes at that time
}

// rate is this member's share of the group's rate. Members that need less than an even share get what they use, and
// the others divide the rest. A nil rate allows everything.
type rate struct {
	e      *Engine
	bucket *limit.Limiter
	next   alarm // for the next token
	say    func(note []byte)

	own    note
	used   int  // attempts since the last tick
	waited bool // for a token, since then
	tick   alarm
	period time.Duration

	peers  map[string]peer
	echoes int
}

func newRate(e *Engine) *rate {
	r := &rate{e: e, bucket: limit.NewLimiter(limit.Limit(e.cfg.Rate), 1), own: note{Member: rand.Text()}, peers: map[string]peer{}}
	r.period = time.Duration(min(max(1/e.cfg.Rate, minTick.Seconds()), maxTick.Seconds()) * float64(time.Second))
	r.setShare(e.clock.Now(), e.cfg.Rate)
	return r
}

// Share has the engine share its rate with the members who hear say. Their notes, and its own, go to [Engine.Hear].
// say does not block.
func (e *Engine) Share(say func(note []byte)) { e.do(func() { e.rate.say = say }) }

// Hear takes a member's note. It ignores what it cannot read.
func (e *Engine) Hear(text []byte) {
	var n note
	if json.Unmarshal(text, &n) == nil && n.Member != "" && n.Used >= 0 {
		e.do(func() { e.rate.hear(n) })
	}
}

// allow takes a token, or sets the alarm for the next.
func (r *rate) allow() bool {
	if r == nil {
		return true
	}
	now := r.e.clock.Now()
	if !r.tick.isSet() { // it was idle, and cannot know yet how much it needs
		r.own.Hungry = true
		r.speak()
		r.tick.set(r.e, r.period, r.review)
	}
	if r.bucket.AllowN(now, 1) {
		r.used++
		return true
	}
	if r.waited = true; !r.next.isSet() {
		seconds := (1 - r.bucket.TokensAt(now)) / float64(r.bucket.Limit())
		r.next.set(r.e, time.Duration(math.Ceil(seconds*float64(time.Second))), func() {})
	}
	return false
}

func (r *rate) review() {
	waiting := r.next.isSet() && !r.e.shut()
	used := float64(r.used) / r.period.Seconds()
	if used > 0 && r.own.Used > 0 {
		// Our work may follow the pace of a member that takes what we leave. Without the average, the shares would then
		// swing from one period to the next, and keep the group over its rate.
		used = (used + r.own.Used) / 2
	}
	r.own.Used, r.own.Hungry = used, r.waited || waiting
	r.used, r.waited = 0, false
	if r.speak(); r.own.Used > 0 || r.own.Hungry {
		r.tick.set(r.e, r.period, r.review)
	}
}

func (r *rate) speak() {
	if r.say != nil {
		text, _ := json.Marshal(r.own) // it has only finite numbers
		r.say(text)
	}
}

func (r *rate) hear(n note) {
	_, known := r.peers[n.Member]
	switch {
	case r.e.stopping:
		return
	case n.Member == r.own.Member:
		r.echoes++
	case n.Used == 0 && !n.Hungry:
		delete(r.peers, n.Member)
	case known || len(r.peers) < maxPeers:
		r.peers[n.Member] = peer{n, r.echoes}
	}
	r.divide()
}

func (r *rate) divide() {
	var modest []float64
	left, hungry := r.e.cfg.Rate, 1
	for name, p := range r.peers {
		switch {
		case r.echoes-p.heard > forgetAfter:
			delete(r.peers, name)
		case p.Hungry:
			hungry++
		default:
			modest = append(modest, p.Used)
		}
	}
	slices.Sort(modest)
	for len(modest) > 0 && modest[0] < left/float64(hungry+len(modest)) {
		left, modest = left-modest[0], modest[1:]
	}
	r.setShare(r.e.clock.Now(), left/float64(hungry+len(modest)))
}

// setShare allows a burst of a tenth of a second's worth, which makes up for a timer that is late.
func (r *rate) setShare(now time.Time, share float64) {
	r.bucket.SetBurstAt(now, max(1, int(math.Round(share/10))))
	if limit.Limit(share) != r.bucket.Limit() {
		r.bucket.SetLimitAt(now, limit.Limit(share))
		r.next.stop() // a worker then asks again
	}
}

func (r *rate) stop() {
	if r != nil {
		r.next.stop()
		if r.tick.isSet() {
			r.tick.stop()
			r.own = note{Member: r.own.Member}
			r.speak()
		}
	}
}
