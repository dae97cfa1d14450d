package kafka_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestNotesAreReadAndWrittenAsInVersion1(t *testing.T) {
	r := newRig(t)
	tr := r.open()
	check.OK(t, tr.Connect(r.ctx))
	var byMember, byConsole check.Record[string]
	members, err := tr.Capabilities().Coordinator.Join(r.ctx, "mail", func(note []byte) { byMember.Add(string(note)) })
	check.OK(t, err)
	defer members.Close()
	consoles, err := tr.Capabilities().Admin.(oversee.Host).Convene(r.ctx, func(note []byte) { byConsole.Add(string(note)) })
	check.OK(t, err)
	defer consoles.Close()
	r.awaitPartitions(r.own("rates"), 1)
	members.Send([]byte("of a member"))
	consoles.Send([]byte("of a console"))

	type note struct{ Topic, Key string }
	today := map[string]note{}
	for _, record := range r.read(r.own("rates"), 2) {
		today[string(record.Value)] = note{strings.Replace(record.Topic, r.own(""), "NS__", 1), string(record.Key)}
	}
	stored, client := check.Sample(t, "notes", today), r.client()
	if t.Failed() {
		return // nobody would hear the sample's notes
	}
	for value, n := range stored {
		again := &kgo.Record{Topic: strings.Replace(n.Topic, "NS__", r.own(""), 1), Key: []byte(n.Key), Value: []byte(value + ", again")}
		check.OK(t, client.ProduceSync(r.ctx, again).FirstErr())
	}
	r.eventually("each has heard the sample's note", func() bool {
		return slices.Contains(byMember.All(), "of a member, again") && slices.Contains(byConsole.All(), "of a console, again")
	})
}
