package amqp_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

// These tests play another release with a plain client, which knows only the samples. See docs/reference/formats.md.

// sample reads a committed sample, in the rig's namespace.
func (r *rig) sample(name string, into any) {
	r.Helper()
	data, err := os.ReadFile("testdata/v1/" + name + ".json")
	r.must(err)
	r.must(json.Unmarshal([]byte(strings.ReplaceAll(string(data), "NS", r.cfg.Namespace)), into))
}

type sampleExchange struct {
	Name, Kind          string
	Durable, AutoDelete bool
}

func (e sampleExchange) exists(r *rig) bool {
	return r.channel().ExchangeDeclarePassive(e.Name, e.Kind, e.Durable, e.AutoDelete, false, false, nil) == nil
}

// declare fails if the exchange exists with other settings.
func (e sampleExchange) declare(r *rig) {
	r.Helper()
	r.must(r.channel().ExchangeDeclare(e.Name, e.Kind, e.Durable, e.AutoDelete, false, false, nil))
}

func awaitSignal[T any](r *rig, what string, from <-chan T) (v T) {
	r.Helper()
	select {
	case v = <-from:
	case <-r.ctx().Done():
		r.Fatalf("gave up waiting for %s", what)
	}
	return v
}

func TestAPauseIsReadAndWrittenAsInVersion1(t *testing.T) {
	r := shared(t)
	var marks struct{ Running, Paused sampleExchange }
	r.sample("pause", &marks)
	tr := r.open()
	r.join(tr)
	control := tr.Capabilities().Coordinator
	isPaused := func() bool {
		var told check.Record[bool]
		stop, err := control.WatchPause(r.ctx(), "g", told.Add)
		r.must(err)
		stop()
		return told.All()[0]
	}

	marks.Paused.declare(r)
	if !isPaused() {
		t.Fatal("the sample's mark does not pause the group")
	}
	r.must(control.SetPaused(r.ctx(), "g", false))
	check.List(t, "the marks after a resume", []bool{marks.Running.exists(r), marks.Paused.exists(r)}, true, false)
	marks.Running.declare(r)
	check.Equal(t, "paused after a resume", isPaused(), false)

	pausing, stopWaiting := context.WithCancel(r.ctx()) // for the members to hear of it
	var pause sync.WaitGroup
	defer pause.Wait()
	defer stopWaiting()
	pause.Go(func() { _ = control.SetPaused(pausing, "g", true) })
	r.eventually("the running mark is gone", func() bool { return !marks.Running.exists(r) })
	check.Equal(t, "the paused mark exists", marks.Paused.exists(r), true)
	marks.Paused.declare(r)
}

type readerRequest struct{ Type, ReplyTo string }

// readerSample is what passes between a reader of 20 dead letters and other processes.
type readerSample struct {
	Lock, Queue string
	Count, Turn readerRequest
	Answer      string
}

func TestAReaderOfDeadLettersAnswersTheRequestsOfVersion1(t *testing.T) {
	r := shared(t)
	var s readerSample
	r.sample("reader", &s)
	r.buryAll(make([]int, 20)...)
	asked := make(chan struct{})
	ctx := oversee.WithManners(r.ctx(), oversee.Manners{GiveWay: sync.OnceFunc(func() { close(asked) })})
	for _, err := range r.operator().Dead(ctx, eventbus.DeadFilter{}) {
		r.must(err)
		for _, queue := range []string{s.Lock, s.Queue} {
			_, err = r.channel().QueueDeclarePassive(queue, false, false, true, false, nil)
			if refusal, ok := errors.AsType[*amqp091.Error](err); !ok || refusal.Code != amqp091.ResourceLocked {
				t.Fatalf("%s is not the reader's exclusive queue: %v", queue, err)
			}
		}
		ch := r.channel()
		answers, err := ch.Consume(s.Count.ReplyTo, "", true, false, false, false, nil)
		r.must(err)
		for _, request := range []readerRequest{s.Count, s.Turn} {
			r.must(ch.Publish("", s.Queue, false, false, amqp091.Publishing{Type: request.Type, ReplyTo: request.ReplyTo}))
		}
		check.Equal(t, "the answer", string(awaitSignal(r, "the answer", answers).Body), s.Answer)
		awaitSignal(r, "the reader to give way", asked)
		return
	}
	t.Fatal("no dead letter was listed")
}

func TestRequestsToAReaderOfDeadLettersAreWrittenAsInVersion1(t *testing.T) {
	r := shared(t)
	var s readerSample
	r.sample("reader", &s)
	r.buryAll(0)
	ch, operator := r.channel(), r.operator()
	for _, queue := range []string{s.Lock, s.Queue} {
		_, err := ch.QueueDeclare(queue, false, false, true, false, amqp091.Table{"x-queue-type": "classic"})
		r.must(err)
	}
	requests, err := ch.Consume(s.Queue, "", true, true, false, false, nil)
	r.must(err)
	letters, err := ch.Consume(r.name("dead.g"), "", false, false, false, false, nil)
	r.must(err)
	awaitSignal(r, "the dead letter", letters)

	ctx, cancel := context.WithCancel(r.ctx())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer cancel()
	counted := make(chan int64, 1)
	calls.Go(func() {
		status, _ := operator.Status(ctx) // a failure shows as a count of 0
		counted <- status.Dead
		_, _ = operator.Replay(ctx, eventbus.DeadFilter{All: true}) // it waits until the test ends
	})
	request := awaitSignal(r, "the request for a count", requests)
	check.Equal(t, "its type", request.Type, s.Count.Type)
	check.Contains(t, request.ReplyTo, s.Count.ReplyTo) // the broker adds the asker's address
	r.must(ch.Publish("", request.ReplyTo, false, false, amqp091.Publishing{Body: []byte(s.Answer)}))
	check.Equal(t, "the count", awaitSignal(r, "the count", counted), 20)

	for request.Type == s.Count.Type { // it is repeated if the answer is slow
		request = awaitSignal(r, "the request for a turn", requests)
	}
	check.Equal(t, "the request for a turn", readerRequest{request.Type, request.ReplyTo}, s.Turn)
}

func TestNotesPassThroughTheExchangesOfVersion1(t *testing.T) {
	r := shared(t)
	var exchanges struct{ Members, Consoles sampleExchange }
	r.sample("notes", &exchanges)
	can, heard := r.open().Capabilities(), make(chan string, 4)
	hear := func(note []byte) { heard <- string(note) }
	consoles, err := can.Admin.(oversee.Host).Convene(r.ctx(), hear) // which connects
	r.must(err)
	defer consoles.Close()
	members, err := can.Coordinator.Join(r.ctx(), "g", hear)
	r.must(err)
	defer members.Close()

	for exchange, line := range map[sampleExchange]transport.Broadcast{exchanges.Members: members, exchanges.Consoles: consoles} {
		ch := r.channel()
		queue, err := ch.QueueDeclare("", false, true, true, false, nil)
		r.must(err)
		r.must(ch.QueueBind(queue.Name, "", exchange.Name, false, nil))
		exchange.declare(r)
		notes, err := ch.Consume(queue.Name, "", true, true, false, false, nil)
		r.must(err)
		line.Send([]byte("ours"))
		check.Equal(t, "the body", string(awaitSignal(r, "a note", notes).Body), "ours")
		r.must(ch.Publish(exchange.Name, "", false, false, amqp091.Publishing{Body: []byte("theirs")}))
		check.List(t, "heard", []string{awaitSignal(r, "our note", heard), awaitSignal(r, "their note", heard)}, "ours", "theirs")
	}
}
