package nats_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

var (
	oddNames = []string{
		"Tag", "tag", "Status", "Description", "Nats-Schedule-Note", "nats-rollup", "Nats-Trace-Hop", "holdfast-colour", "ce-subject", "ce-", "Content-Type",
		"content-type", "ce-datacontenttype", "ce-id", "Ce-Id", "CE-ID", "ce-type", "ce-source", "ce-specversion", "ce-time", "ce-expirytime",
		"ce-entityversion", "ce-partitionkey", "ce-correlationid", "ce-causationid", "_watermill_message_uuid", "a~1", "%41",
		"a/b", "two words", "größe", "\xff", strings.Repeat("n", 300), // the Go client reads these, but only others write them
	}
	oddValues = []string{
		"", "a", "b, c", "408", "-1", "0", "7", "1.0", "0.3", "100%", "%41%zz", "a%20b", `"quoted"`, "größe", "\xff\x00", "a\tb", "trailing ", "a\rb",
		"text/plain; charset=utf-8", "2999-01-01T00:00:00.5+05:30", "9999-12-31T23:59:59-10:00", "2999-01-01T00:00:00+24:00", "0001-01-01T00:00:00Z",
		"1700000000000", strings.Repeat("v", 300),
	}
	oddSubjects = []string{"order.placed", "order.*", "order.#", "order.a%3Eb", "order.größe", "order.\xff", "order.$_~", "order." + strings.Repeat("s", 600)}
)

// stranger is a message of another client. Its body is its number.
type stranger struct {
	subject string
	headers [][2]string
}

func strangers(seed, n int) []stranger {
	header := rapid.Custom(func(t *rapid.T) [2]string {
		return [2]string{rapid.SampledFrom(oddNames).Draw(t, "name"), rapid.SampledFrom(oddValues).Draw(t, "value")}
	})
	all := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) stranger {
		return stranger{rapid.SampledFrom(oddSubjects).Draw(t, "subject"), rapid.SliceOfN(header, 0, 12).Draw(t, "headers")}
	}), n, n).Example(seed)
	for i, name := range oddNames { // the draws favour the first of a list
		for j := range 4 {
			all = append(all, stranger{"order.placed", [][2]string{{name, oddValues[(i+j*7)%len(oddValues)]}}})
		}
	}
	for _, value := range oddValues {
		each := stranger{subject: "order.placed"}
		for _, name := range oddNames {
			each.headers = append(each.headers, [2]string{name, value})
		}
		all = append(all, each)
	}
	return all
}

// mentions reports whether a value of the sender's is somewhere in m, as it came or decoded.
func mentions(m *transport.Message, name, value string) bool {
	texts := append(slices.Collect(maps.Values(m.Headers)), m.ID, m.Key, m.Source, m.ContentType, m.CorrelationID, m.CausationID, strconv.FormatInt(m.Version, 10))
	decoded, err := url.PathUnescape(value)
	switch name = strings.ToLower(name); {
	case !strings.HasPrefix(name, "ce-") && name != "content-type":
		texts = slices.Collect(maps.Values(m.Headers))
	case name == "ce-specversion" && value == "1.0":
		return true
	case strings.HasSuffix(name, "time") && strings.HasPrefix(value, "2999"):
		texts = append(texts, map[bool]string{true: value}[m.Time.Year() > 2900 || m.ExpiresAt.Year() > 2900])
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		return strings.Contains(text, value) || err == nil && strings.Contains(text, decoded)
	})
}

// journeys collects what is seen of each message, by its number.
type journeys struct {
	mu   sync.Mutex
	seen map[string][]*transport.Message
}

func (j *journeys) add(m *transport.Message) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seen[string(m.Body)] = append(j.seen[string(m.Body)], m.Clone())
	return len(j.seen[string(m.Body)])
}

func (j *journeys) await(r *rig, what string, messages, times int) {
	r.Helper()
	check.Eventually(r, "each message to be "+what, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return len(j.seen) == messages && !slices.ContainsFunc(slices.Collect(maps.Values(j.seen)), func(ms []*transport.Message) bool { return len(ms) < times })
	})
}

func TestWhatCameInCanGoOut(t *testing.T) {
	t.Parallel()
	for seed, prefix := range []string{"", "holdfast.event."} {
		t.Run("subjects under "+strconv.Quote(prefix), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			if prefix == "" {
				r.joinOrders(jetstream.LimitsPolicy)
			}
			bus, sent := r.bus(r.open()), strangers(seed, 100)
			handled, forwarded := &journeys{seen: map[string][]*transport.Message{}}, &journeys{seen: map[string][]*transport.Message{}}
			_, err := bus.Subscribe(r.ctx, eventbus.Subscription{Group: "next", Topics: []string{"forwarded"}}, func(_ context.Context, m *eventbus.Message) error {
				forwarded.add(m)
				return nil
			})
			check.OK(t, err)
			_, err = bus.Subscribe(r.ctx, eventbus.Subscription{Group: "g", Topics: []string{"order.*"}, Concurrency: 8}, func(ctx context.Context, m *eventbus.Message) error {
				switch handled.add(m) {
				case 1:
					m.Topic = "forwarded"
					if err := bus.Publish(ctx, m); err != nil {
						t.Errorf("forward %s: %v", m.Body, err)
					}
				case 4:
					return nil
				}
				return errors.New("boom")
			})
			check.OK(t, err)
			echo := eventbus.NewFunction(eventbus.NewTopic[int]("order.*"), eventbus.NewTopic[int]("echo"))
			_, err = bus.SubscribeRoutes(r.ctx, eventbus.Subscription{Group: "echo", Concurrency: 8}, echo.Route(bus, func(_ context.Context, n int) (int, error) { return n, nil }))
			check.OK(t, err)
			conn := r.plain().Conn()
			answers, err := conn.SubscribeSync(natsgo.NewInbox())
			check.OK(t, err)
			check.OK(t, conn.Flush())

			for n := range sent {
				sent[n].headers = append(sent[n].headers, [2]string{"Nats-Msg-Id", "once-" + strconv.Itoa(n)})
				lines := []string{"NATS/1.0", "ce-replyto: " + answers.Subject}
				for _, h := range sent[n].headers {
					lines = append(lines, h[0]+": "+h[1])
				}
				r.sendRaw(prefix+sent[n].subject, strings.Join(lines, "\r\n")+"\r\n\r\n", strconv.Itoa(n))
			}
			check.Eventually(t, "each message to be dead-lettered", func() bool {
				status, err := bus.Group("g").Status(r.ctx)
				return err == nil && status.Dead == int64(len(sent))
			})
			r.wantNativeCopies(sent)
			for dead, err := range bus.Group("g").Dead(r.ctx, eventbus.DeadFilter{All: true}) {
				check.OK(t, err)
				_, err = json.Marshal(dead)
				check.OK(t, err)
				handled.add(dead.Message)
			}
			_, err = bus.Group("g").Replay(r.ctx, eventbus.DeadFilter{All: true})
			check.OK(t, err)
			handled.await(r, "handled, retried, listed and replayed", len(sent), 4)
			forwarded.await(r, "forwarded", len(sent), 1)
			for range sent {
				answer, err := answers.NextMsgWithContext(r.ctx)
				check.OK(t, err)
				check.Equal(t, "the answer's type", answer.Header.Get("ce-type"), "echo")
			}
			check.OK(t, bus.Close(r.ctx))
			for n, f := range sent {
				f.wantWhole(t, handled.seen[strconv.Itoa(n)], forwarded.seen[strconv.Itoa(n)][0])
			}
		})
	}
}

// wantWhole checks a message as it was handled, retried, listed and replayed, and then as it was forwarded.
func (f stranger) wantWhole(t *testing.T, seen []*transport.Message, forwarded *transport.Message) {
	t.Helper()
	first := seen[0]
	for _, m := range append(seen, forwarded) {
		for _, h := range f.headers {
			if !mentions(m, h[0], h[1]) {
				t.Errorf("%.40q: %.40q is not in %.40q", h[0], h[1], fmt.Sprint(m))
			}
		}
	}
	fields := func(m *transport.Message) string {
		return fmt.Sprintf("%.50q", []any{m.ID, m.Topic, m.Key, m.Source, m.ContentType, m.CorrelationID, m.CausationID, m.ReplyTo, m.Time.UTC(), m.ExpiresAt.UTC()})
	}
	for _, m := range seen[1:] {
		check.Equal(t, fmt.Sprintf("the fields of %.20q", f.headers), fields(m), fields(first))
	}
}

// wantNativeCopies checks that each dead letter has the sender's headers one by one, escaped only where they must be.
func (r *rig) wantNativeCopies(sent []stranger) {
	r.Helper()
	stream, err := r.plain().Stream(r.ctx, deadStream)
	check.OK(r, err)
	next := uint64(1)
	for range sent {
		stored, err := stream.GetMsg(r.ctx, next, jetstream.WithGetMsgSubject(deadStream+".g"))
		check.OK(r, err)
		next = stored.Sequence + 1
		n, err := strconv.Atoi(string(stored.Data))
		check.OK(r, err)
		want := natsgo.Header{}
		for _, h := range sent[n].headers {
			want.Add(h[0], h[1])
		}
		for name, values := range want {
			var got []string
			for _, value := range stored.Header["holdfast-escaped-"+strings.ReplaceAll(url.QueryEscape(name), "+", "%20")] {
				plain, err := url.PathUnescape(value)
				check.OK(r, err)
				got = append(got, plain)
			}
			if got == nil && !strings.HasPrefix(name, "Nats-") {
				got = stored.Header[name]
			}
			check.List(r, "the copy's "+strconv.Quote(name), got, values...)
		}
	}
}
