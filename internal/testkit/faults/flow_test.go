//go:build unix

package faults

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/impatient"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
)

var (
	rowsFlag     = flag.Int("faults.rows", 3000, "how many events the batch loader gets")
	shareForFlag = flag.Duration("faults.share", 0, "how long to measure a shared rate each time; 0 leaves that out, since it depends on the clock")
)

func (c *child) subscribe(ctx context.Context, s eventbus.Subscription, route eventbus.Route) error {
	bus, err := c.newBus(nil)
	if err != nil {
		return err
	}
	s.Group, s.Ordered = group, c.Ordered
	if _, err := bus.SubscribeRoutes(ctx, s, route); err != nil {
		return err
	}
	tell(report{What: saysReady})
	select {}
}

var entries = eventbus.NewTopic[int](topic)

// loader inserts batches. The table refuses a negative number.
func (c *child) loader(ctx context.Context) error {
	s := eventbus.Subscription{Concurrency: 2, Retry: eventbus.RetryPolicy{Delays: []time.Duration{100 * time.Millisecond}}}
	return c.subscribe(ctx, s, entries.BatchRoute(eventbus.Batch{Size: 500}, func(ctx context.Context, ns []int) error {
		return c.inbox.OnceBatch(ctx, func(tx *sql.Tx, fresh []int) error {
			rows := make([]int, len(fresh))
			for i, index := range fresh {
				rows[i] = ns[index]
			}
			_, err := tx.ExecContext(ctx, "INSERT INTO effects (event) SELECT unnest($1::bigint[])", rows)
			tell(report{What: saysHandled, N: len(rows)})
			return err
		})
	}))
}

// follower reports each event that it starts. With no rate it takes its time over them.
func (c *child) follower(ctx context.Context) error {
	return c.subscribe(ctx, eventbus.Subscription{Rate: c.Rate}, entries.Route(func(_ context.Context, n int) error {
		if tell(report{What: saysHandled, N: n}); c.Rate == 0 {
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	}))
}

// site is a namespace on a broker, with a bus of the test's own.
type site struct {
	*eventbus.Bus
	t    *testing.T
	spec spec
}

// onEachBroker runs a test on single nodes.
func onEachBroker(t *testing.T, test func(*testing.T, func(*testing.T) *site)) {
	for name, urls := range map[string]func(*testing.T) []string{
		"RabbitMQ": func(t *testing.T) []string { return []string{rabbittest.Shared(t).URL()} },
		"NATS":     func(t *testing.T) []string { return onNATS(t).urls },
		"Kafka":    func(t *testing.T) []string { return kafkatest.Shared(t).URLs() },
	} {
		t.Run(name, func(t *testing.T) {
			if *shareForFlag == 0 {
				t.Parallel()
			}
			urls := urls(t)
			test(t, func(t *testing.T) *site {
				s := &site{t: t, spec: spec{URLs: urls, Namespace: kafkatest.Namespace(), SessionTimeout: 6 * time.Second}}
				tr, err := impatient.Transport(urls, s.spec.Namespace, 0)
				check.OK(t, err)
				s.Bus, err = eventbus.New(tr, eventbus.Config{Logger: quiet})
				check.OK(t, err)
				t.Cleanup(func() { _ = s.Close(context.Background()) })
				check.Eventually(t, "the broker is up", func() bool { return s.Connect(t.Context()) == nil })
				return s
			})
		})
	}
}

// start returns a member that has subscribed.
func (s *site) start(role, name string, hear func(n int)) *member {
	s.t.Helper()
	spec := s.spec
	spec.Role, spec.Name = role, name
	m := newMember(s.t, spec, func(r report) {
		if r.What == saysHandled {
			hear(r.N)
		}
	})
	check.Eventually(s.t, name+" has subscribed", m.ready)
	return m
}

// publish sends the numbers with their places as IDs, and deals them to so many keys.
func (s *site) publish(ns []int, keys int) {
	s.t.Helper()
	var msgs []*eventbus.Message
	for i, n := range ns {
		msgs = append(msgs, &eventbus.Message{ID: strconv.Itoa(i), Topic: topic, Key: strconv.Itoa(i % keys), Body: []byte(strconv.Itoa(n))})
	}
	for some := range slices.Chunk(msgs, 1000) {
		check.OK(s.t, s.Publish(eventbus.Confirmed(s.t.Context()), some...))
	}
}

func upTo(n int) []int {
	ns := make([]int, n)
	for i := range ns {
		ns[i] = i
	}
	return ns
}

func TestBatchesWithPoisonAndAKillEndAsRowsAndDeadLetters(t *testing.T) {
	onEachBroker(t, func(t *testing.T, open func(*testing.T) *site) {
		s, db := open(t), startDatabase(t)
		s.spec.Database = db.url
		pool := pgtest.Open(t, db.url)
		_, err := pool.ExecContext(t.Context(), "ALTER TABLE effects ADD CHECK (event >= 0)")
		check.OK(t, err)
		ns, poison := upTo(*rowsFlag), []string{}
		for i := 7; len(poison) < 10; i += len(ns) / 10 {
			ns[i], poison = -1, append(poison, strconv.Itoa(i))
		}
		var inserted atomic.Int64
		var loader atomic.Pointer[member]
		var once sync.Once
		loader.Store(s.start("loader", "loader", func(n int) {
			if inserted.Add(int64(n)) > int64(len(ns)/3) {
				once.Do(func() { // between an insert and its commit, or close to that
					p := loader.Load().now.Load()
					p.doomed.Store(true)
					_ = p.cmd.Process.Kill()
				})
			}
		}))
		s.publish(ns, 1000)
		check.Eventually(t, "the loader is killed", loader.Load().gone)
		loader.Load().start()

		var dead []string
		check.Eventually(t, "all has been handled", func() bool {
			var rows int
			check.OK(t, pool.QueryRowContext(t.Context(), "SELECT count(*) FROM effects").Scan(&rows))
			if time.Sleep(200 * time.Millisecond); rows < len(ns)-len(poison) {
				return false
			}
			dead = nil
			for d, err := range s.Group(group).Dead(t.Context(), eventbus.DeadFilter{}) {
				check.OK(t, err)
				dead = append(dead, d.Message.ID)
			}
			slices.Sort(dead)
			dead = slices.Compact(dead) // a kill after a copy was stored repeats it
			return len(dead) >= len(poison)
		})
		check.List(t, "dead letters", dead, slices.Sorted(slices.Values(poison))...)
		if rows := slices.Sorted(slices.Values(db.effects())); !slices.Equal(rows, slices.DeleteFunc(ns, func(n int) bool { return n < 0 })) {
			t.Errorf("the %d rows are not the good events, each once", len(rows))
		}
	})
}

func TestAnOrderedMemberThatWasFrozenStartsNoOldEvent(t *testing.T) {
	const events = 200
	onEachBroker(t, func(t *testing.T, open func(*testing.T) *site) {
		s := open(t)
		s.spec.Ordered = true
		var first, second check.Record[int]
		frozen := s.start("follower", "frozen", first.Add)
		s.publish(upTo(events), 1)
		check.Eventually(t, "it has begun", func() bool { return len(first.All()) > 2 })
		frozen.signal(syscall.SIGSTOP)
		successor := s.start("follower", "successor", second.Add)
		check.Eventually(t, "its successor is done", func() bool { return slices.Contains(second.All(), events-1) })
		check.Eventually(t, "the broker knows that", func() bool {
			status, err := s.Group(group).Status(t.Context())
			return err == nil && status.Backlog == 0
		})

		before := len(first.All())
		frozen.signal(syscall.SIGCONT)
		s.publish([]int{events}, 1)
		check.Eventually(t, "a new event is handled", func() bool { return slices.Contains(append(first.All(), second.All()...), events) })
		successor.kill()
		s.publish([]int{events + 1}, 1)
		check.Eventually(t, "it has the key again", func() bool { return slices.Contains(first.All(), events+1) })
		// It may have been frozen just as it started one. What its successor did last may come again.
		old := slices.DeleteFunc(first.All()[before:], func(n int) bool { return n > events/2 || n == before })
		check.List(t, "old events that it started", old)
	})
}

func TestReplicasShareARate(t *testing.T) {
	if *shareForFlag == 0 {
		t.Skip("it measures by the clock, so it runs only with -faults.share")
	}
	const rate = 50
	onEachBroker(t, func(t *testing.T, open func(*testing.T) *site) {
		for name, keys := range map[string]int{"unordered": 1000, "ordered": 1000, "ordered with two keys": 2} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := open(t)
				s.spec.Ordered, s.spec.Rate = name != "unordered", rate
				var handled, lately [3]atomic.Int64
				var members []*member
				for i := range handled {
					members = append(members, s.start("follower", fmt.Sprint("replica", i), func(int) { handled[i].Add(1) }))
				}
				s.publish(upTo(rate*(60+int(3*shareForFlag.Seconds()))), keys)
				measure := func(when string, settle time.Duration) (busiest int) {
					time.Sleep(settle)
					for i := range handled {
						lately[i].Store(-handled[i].Load())
					}
					time.Sleep(*shareForFlag)
					var total int64
					for i := range handled {
						if total += lately[i].Add(handled[i].Load()); lately[i].Load() > lately[busiest].Load() {
							busiest = i
						}
					}
					got := float64(total) / shareForFlag.Seconds()
					t.Logf("%s: %.1f a second (%d, %d and %d events)", when, got, lately[0].Load(), lately[1].Load(), lately[2].Load())
					if math.Abs(got-rate) > rate/10 {
						t.Errorf("%s, the group handled %.1f a second; want %d", when, got, rate)
					}
					return busiest
				}
				members[measure("with three replicas", 5*time.Second)].kill()
				measure("after one was killed", 10*time.Second)
			})
		}
	})
}
