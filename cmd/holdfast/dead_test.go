package main

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

// bury publishes msgs, and has the group dead-letter each, in any order.
func (g group) bury(p transport.Publisher, cause string, msgs ...*transport.Message) {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	defer cancel()
	check(g.t, p.Publish(ctx, msgs...))
	for range msgs {
		d, err := g.consumer.Receive(ctx)
		check(g.t, err)
		check(g.t, d.Settle(ctx, transport.Settlement{Action: transport.DeadLetter, Cause: cause}))
	}
}

// letter returns an event whose key and body are its ID.
func letter(id string) *transport.Message {
	return &transport.Message{ID: id, Topic: "t", Key: id, Body: []byte(id)}
}

// graveyard is a memory broker with the group "test".
type graveyard struct {
	group
	mem *memory.Transport
}

func newGraveyard(t *testing.T, ids ...string) graveyard {
	mem := newMemory(t, memory.Config{})
	y := graveyard{join(t, mem), mem}
	for _, id := range ids {
		y.bury(mem, "failed "+id, letter(id))
	}
	return y
}

func (y graveyard) dead(stdin string, args ...string) *command {
	return startOn(y.t, y.mem, strings.NewReader(stdin), slices.Concat([]string{"dead"}, args, []string{"--group", "test"})...)
}

func (y graveyard) holds(want ...string) {
	y.t.Helper()
	var got []string
	for _, d := range y.mem.DeadLetters("test") {
		got = append(got, d.Message.ID)
	}
	if !slices.Equal(got, want) {
		y.t.Errorf("the dead letters are %q; want %q", got, want)
	}
}

func TestFiltersPickDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		y := newGraveyard(t, "a", "b")
		time.Sleep(49 * time.Hour)
		y.bury(y.mem, "Timeout", &transport.Message{ID: "c", Topic: "user.left"})
		for args, want := range map[string]string{
			"": "abc", "c a": "ac", "--topic user.*": "c", "--key b": "b", "--cause TIMEOUT": "c", "--limit 2": "ab",
			"--since 2d": "c", "--until 1h": "ab", "--since 2000-01-02T00:00+01:00": "c", "--key b --since 1h": "",
		} {
			var got strings.Builder
			for row := range strings.Lines(y.dead("", strings.Fields("list "+args)...).ends(0).stdout.String()) {
				if !strings.HasPrefix(row, "DEAD AT") {
					got.WriteString(strings.Fields(row)[1])
				}
			}
			if got.String() != want {
				t.Errorf("%q picked %q; want %q", args, &got, want)
			}
		}
		y.holds("a", "b", "c")
	})
}

func TestAnUnclearChangeIsRefusedAndChangesNothing(t *testing.T) {
	y := newGraveyard(t, "a", "b")
	for mention, args := range map[string][]string{
		"give IDs, a filter or --all":      {"--limit", "0"},
		"cannot go with IDs":               {"a", "--all"},
		`no dead letter with the ID "b\r"`: {"a", "b\r"},
		`that matches with the ID "a"`:     {"a", "--key", "b"},
		"an ID is empty":                   {""},
		"it is empty":                      {"--key", "", "--since", "1h"},
		"given twice":                      {"--key", "a", "--key", "b"},
		"leave out some of the IDs":        {"a", "b", "--limit", "1"},
		"0 or more":                        {"--limit", "-1"},
		"no time zone":                     {"--until", "2999-01-01"},
		"an age such as":                   {"--since", "2M"},
		"not after --since":                {"--since", "1h", "--until", "2h"},
		"wildcard inside":                  {"--topic", "t*"},
	} {
		for _, verb := range []string{"replay", "purge"} {
			y.dead("", append([]string{verb, "--yes"}, args...)...).ends(1, mention)
		}
	}
	startOn(t, y.mem, nil, "dead", "purge", "--all", "--yes").ends(1, "give --group")
	startOn(t, y.mem, nil, "dead", "purge", "--all", "--yes", "--group", "tset").ends(1, "tset", "--namespace")
	y.holds("a", "b")
}

func TestOnlyYesIsConsent(t *testing.T) {
	y := newGraveyard(t, "a", "b", "c", "d")
	y.dead("", "purge", "--all").ends(1, "delete 4 dead letters", "no answer", "--yes")
	for _, answer := range []string{"\ny\n", "n\n", "yes please\n"} {
		y.dead(answer, "purge", "--all").ends(1, "nothing was changed")
	}
	y.dead("y\n", "purge", "--all", "--dry-run", "--yes").ends(0, "would delete 4").prints("failed a", "failed d")
	y.holds("a", "b", "c", "d")
	for _, answer := range []string{"y", "\ufeff YES \r\n"} {
		y.dead(answer, "purge", "--limit", "1").ends(0, "purged 1 dead letter")
	}
	y.dead("", "purge", "d", "--yes", "--json").ends(0).prints(`{"action":"purge","picked":1,"done":1}`)
	y.holds("c")
}

// ask starts a command, and returns at its question.
func (y graveyard) ask(args ...string) (c *command, answer io.Writer) {
	stdin, typing := io.Pipe()
	y.t.Cleanup(func() { _ = typing.Close() })
	c = startOn(y.t, y.mem, stdin, append([]string{"dead", "--group", "test"}, args...)...)
	c.stderr.await("[y/N]")
	return c, typing
}

func TestAQuestionThatNobodyAnswersEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		y := newGraveyard(t, "a")
		c, _ := y.ask("purge", "--all", "--timeout", "1m")
		c.ends(1, "no answer within", "--yes")
		c, _ = y.ask("purge", "--all")
		c.signal(os.Interrupt)
		c.ends(1, "nothing was changed")
		y.holds("a")
	})
}

func TestOnlyWhatWasConfirmedIsActedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		y := newGraveyard(t, "a", "b")
		c, answer := y.ask("purge", "--all")
		time.Sleep(time.Second)
		y.dead("", "purge", "a", "--yes").ends(0)
		y.bury(y.mem, "failed a", letter("a"), letter("c"))
		write(t, answer, "y\n")
		c.ends(1, "purged 1 of 2 dead letters", "have gone")
		y.holds("a", "c")
	})
}

func TestReplayingAnExpiredEventWarns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		y, m := newGraveyard(t, "a"), letter("b")
		m.ExpiresAt = time.Now().Add(time.Minute)
		y.bury(y.mem, "failed", m)
		y.dead("", "replay", "--all", "--dry-run").ends(0).omits("expired")
		time.Sleep(time.Hour)
		y.dead("n\n", "replay", "--all").ends(1, "1 of them expired, and will be dead-lettered again")
	})
}

// slowSweeps takes a pause over each dead letter.
type slowSweeps struct {
	*memory.Transport
	pause time.Duration
}

func (s slowSweeps) Capabilities() transport.Capabilities {
	can := s.Transport.Capabilities()
	can.Admin = slowAdmin{can.Admin, s.pause}
	return can
}

type slowAdmin struct {
	transport.Admin
	pause time.Duration
}

func (s slowAdmin) Sweep(ctx context.Context, sweep transport.Sweep) error {
	decide := sweep.Decide
	sweep.Decide = func(d transport.Dead) (transport.Fate, bool) {
		fate, more := decide(d)
		select {
		case <-time.After(s.pause):
		case <-ctx.Done():
		}
		return fate, more
	}
	return errors.Join(s.Admin.Sweep(ctx, sweep), ctx.Err())
}

func (y graveyard) slowly(pause time.Duration, args ...string) *command {
	connect := func() transport.Transport { return slowSweeps{y.mem.Peer(), pause} }
	return startIn(y.t, nil, connect, nil, append([]string{"dead", "--group", "test"}, args...)...)
}

func TestAnInterruptedReplaySaysHowFarItGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids []string
		for n := range 12 {
			ids = append(ids, strconv.Itoa(n))
		}
		y := newGraveyard(t, ids...)
		c := y.slowly(800*time.Millisecond, "replay", "--all", "--yes", "--json", "--timeout", "1s")
		c.stderr.await("replayed 2 of 12…")
		c.signal(os.Interrupt)
		c.ends(1, "read 3 dead letters", "and 2 more", "replayed 3 of 12 dead letters", "nothing is lost").prints(`"picked":12,"done":3`)
		y.gets(ids[:3]...)
		y.holds(ids[3:]...)
	})
}

func TestWorkThatStandsStillEndsAtTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newGraveyard(t, "a", "b").slowly(time.Hour, "list", "--timeout", "10s").ends(1, "no progress within the --timeout of 10s").prints("failed a")
	})
}

func TestDeadLettersAreShownWithoutSecretsOrControls(t *testing.T) {
	y := newGraveyard(t)
	y.bury(y.mem, strings.Repeat("x", 85)+" Zq1Zq1Zq1Zq1Zq1Zq1 Zq2 Zq3"+controls, &transport.Message{
		ID: "a\x1b[2J\nforged", Topic: "t", Key: controls, Headers: map[string]string{"x-token": "Zq4", "note": controls},
		Body: []byte(`{"newPassword":"Zq1Zq1Zq1Zq1Zq1Zq1","iban":"Zq2","dateOfBirth":"Zq3","name":"Ada\u001b"}`),
	})
	env := map[string]string{redactVariable: " phone, date_of_birth\r\n"}
	connect := func() transport.Transport { return y.mem.Peer() }
	for _, args := range []string{"list", "show", "list --json", "show --json", "replay --all --dry-run", "purge --all"} {
		c := startIn(t, env, connect, strings.NewReader("n\n"), strings.Fields("dead --group test --redact email,iban "+args)...)
		<-c.status
		c.omits("Zq", "\x1b", "\nforged", "\r", "\t", "\x7f", "\u009b", "\u202e")
		if all := c.stdout.String() + c.stderr.String(); !strings.Contains(all, "x [redacted]") {
			t.Errorf("%q did not show the cause:\n%s", args, all)
		}
	}
	y.dead("", "show", "--raw").ends(0).prints(`"iban":"Zq2"`, "x-token=Zq4").omits("\x1b")
	y.dead("", "show", "--raw", "--redact", "iban").ends(1, "cannot go with")
	y.dead("", "show", "--redact", "*").ends(1, "no letter or digit")
	env[redactVariable] = "iban email"
	startIn(t, env, connect, nil, "dead", "show", "--group", "test").ends(1, "one name or several")
}

func TestTimesAreReadAsPeopleWriteThem(t *testing.T) {
	want := time.Date(2026, 3, 14, 0, 0, 0, 0, time.UTC)
	for _, text := range []string{
		"2d", "48H", "47h 60m", "2026-03-14T00:00:00.000Z", "2026-03-14t00:00z", "2026-03-14 00:00:00 UTC", "2026-03-14Z",
		"2026-03-14T02:00+02:00", "2026-03-13 19:00:00-05", "2026-03-14 05:30:00 +0530",
	} {
		if got, err := parseTime(text, want.AddDate(0, 0, 2)); err != nil || !got.Equal(want) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-2h", "99999d", "03/04/2026", "2026-03-14 02:00", "0001-01-01Z"} {
		if got, err := parseTime(text, want); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestJSONKeepsTheBytesOfFieldsThatAreNotUTF8(t *testing.T) {
	mem := newMemory(t, memory.Config{})
	join(t, mem).bury(mem, "why", &transport.Message{Topic: "t", Key: "\xff", Headers: map[string]string{"n": "\x00\xfe", "plain": "text"}})
	startOn(t, mem, nil, "dead", "list", "--group", "test", "--json").ends(0).prints(`"exact_base64":{"headers.n":"AP4=","key":"/w=="}`)
}

func TestADeadLetterIsReplayedByTheIDThatItWasHandledUnder(t *testing.T) {
	mem := newMemory(t, memory.Config{})
	g, body := join(t, mem), `{"specversion":"1.0","id":"e1","source":"s","type":"orders"}`
	g.bury(mem, `handled as id "e1", key "", topic "t": why`, &transport.Message{Topic: "t", ContentType: "application/cloudevents+json", Body: []byte(body)})
	startOn(t, mem, nil, "dead", "replay", "e1", "--group", "test", "--yes").ends(0, "replayed 1 dead letter")
	g.gets(body)
}
