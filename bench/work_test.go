package bench

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// sample is what one trial measured.
type sample struct {
	rate     float64 // events a second
	cpu      float64 // microseconds of this process's time for each event
	allocs   float64 // for each event
	p50, p99 float64 // microseconds
}

// work is what each contender of a row does.
type work func(*trial, contender) sample

type stopwatch struct {
	began  time.Time
	cpu    time.Duration
	allocs uint64
}

func startWatch() stopwatch {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return stopwatch{began: time.Now(), cpu: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), allocs: mem.Mallocs}
}

func (w stopwatch) stop(events int) sample {
	took, now, n := time.Since(w.began), startWatch(), float64(events)
	return sample{rate: n / took.Seconds(), cpu: micros(now.cpu-w.cpu) / n, allocs: float64(now.allocs-w.allocs) / n}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// sendWhile has callers send perCall events at a time, numbered from next, for as long as more says.
func (t *trial) sendWhile(c client, callers, perCall int, next *atomic.Int64, more func() bool) {
	t.Helper()
	var sending errgroup.Group
	for range callers {
		sending.Go(func() (err error) {
			for err == nil && more() {
				err = c.send(t.ctx, int(next.Add(int64(perCall)))-perCall, perCall)
			}
			return err
		})
	}
	t.must(sending.Wait())
	t.must(c.flush(t.ctx))
}

func during(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().Before(end) }
}

// publishes times callers that send for one turn, after a fifth of one to warm up.
func publishes(l load, callers, perCall int) work {
	return func(t *trial, who contender) sample {
		c := who.open(t, l)
		var next atomic.Int64
		t.sendWhile(c, callers, min(perCall, 50), &next, during(*turn/5))
		warm, watch := next.Load(), startWatch()
		t.sendWhile(c, callers, perCall, &next, during(*turn))
		s := watch.stop(int(next.Load() - warm))
		t.wantAll(who.nearby(t, l, c), int(next.Load()))
		return s
	}
}

// nearby returns c or, if that is behind a delay, a client of the same group that is not.
func (who contender) nearby(t *trial, l load, c client) client {
	if l.far {
		return who.open(t, l.near())
	}
	return c
}

// consumes times a backlog that the contender itself sent, from its first event to its last.
func consumes(l load, backlog int) work {
	return func(t *trial, who contender) sample {
		c := who.open(t, l)
		var next atomic.Int64
		callers, perCall := 64, 1 // the peers' fastest way
		if _, isBus := c.(*bus); isBus || who.name == ours || who.name == bare {
			callers, perCall = 1, batch
		}
		t.sendWhile(who.nearby(t, l, c), callers, perCall, &next, func() bool { return next.Load() < int64(backlog) })
		arrived := newTally(int(next.Load()))
		var watch stopwatch
		var first sync.Once
		c.consume(func(body []byte) {
			first.Do(func() { watch = startWatch() })
			arrived.note(body)
		})
		arrived.await(t)
		return watch.stop(int(next.Load()))
	}
}

// delays times each event from when it is due to be published to its handler, at a steady rate. An event
// that is sent late because the last call was slow counts the wait.
func delays(l load, perSecond int, d time.Duration) work {
	return func(t *trial, who contender) sample {
		total := int(d.Seconds() * float64(perSecond))
		c, arrived, began := who.open(t, l), newTally(total), time.Now()
		due, took := make([]atomic.Int64, total), make([]float64, total)
		c.consume(func(body []byte) {
			n := number(body)
			took[n] = micros(time.Since(began) - time.Duration(due[n].Load()))
			arrived.note(body)
		})
		start, woke, watch := time.Since(began), time.Duration(0), startWatch()
		for n := range total {
			at := start + time.Duration(n)*time.Second/time.Duration(perSecond)
			if early := at - time.Since(began); early > 0 {
				time.Sleep(early)
				woke = time.Since(began) // oversleeping is not the contender's fault
			}
			due[n].Store(int64(max(at, woke)))
			t.must(c.send(t.ctx, n, 1))
		}
		t.must(c.flush(t.ctx))
		arrived.await(t)
		s, warm := watch.stop(total), took[total/10:]
		s.p50, s.p99 = quantile(warm, 0.5), quantile(warm, 0.99)
		return s
	}
}

// waits times the Publish calls of independent callers, who come at random.
func waits(l load, perSecond int) work {
	return func(t *trial, who contender) sample {
		c, took := who.open(t, l), make([]float64, int(turn.Seconds()*1.2*float64(perSecond)))
		t.must(c.send(t.ctx, len(took), 1)) // it connects
		var callers errgroup.Group
		arriving(len(took), perSecond, func(n int) {
			callers.Go(func() error {
				began := time.Now()
				defer func() { took[n] = micros(time.Since(began)) }()
				return c.send(t.ctx, n, 1)
			})
		})
		t.must(callers.Wait())
		t.wantAll(who.nearby(t, l, c), len(took)+1)
		warm := took[len(took)/6:]
		return sample{p50: quantile(warm, 0.5), p99: quantile(warm, 0.99)}
	}
}

// arriving calls each with the gaps of independent arrivals, which are the same for every contender.
func arriving(total, perSecond int, each func(n int)) {
	random, at := rand.New(rand.NewPCG(1, 1)), time.Now()
	for n := range total {
		at = at.Add(time.Duration(random.ExpFloat64() * float64(time.Second) / float64(perSecond)))
		time.Sleep(time.Until(at))
		each(n)
	}
}

func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(q*float64(len(sorted)-1)+0.5)]
}
