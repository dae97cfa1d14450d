package kafka_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding/spec"
	ce "github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
)

// attributes is the table by which the SDK's own Kafka bindings name and parse headers.
var attributes = spec.WithPrefix("ce_").Version("1.0")

var noon = time.Date(2024, 2, 29, 12, 0, 0, 123456789, time.UTC)

func TestTheCloudEventsSDKReadsOurEvents(t *testing.T) {
	r := newRig(t)
	check.OK(t, r.open().Publish(r.ctx, &transport.Message{
		ID: "id 1", Topic: "user.created", Key: "42", Source: "accounts", Time: noon, Version: 7, ContentType: "application/json", Body: []byte("{}"),
	}))
	record := r.read(r.topic("user.created"), 1)[0]
	e := ce.New()
	e.DataEncoded = record.Value
	for _, h := range record.Headers {
		if h.Key == "content-type" {
			e.SetDataContentType(string(h.Value))
		} else {
			check.OK(t, attributes.SetAttribute(e.Context, h.Key, string(h.Value)))
		}
	}
	check.OK(t, e.Validate())
	check.List(t, "attributes", []string{e.ID(), e.Type(), e.Source(), e.DataContentType(), string(e.Data()), string(record.Key)},
		"id 1", "user.created", "accounts", "application/json", "{}", "42")
	check.Equal(t, "time", e.Time().Equal(noon), true)
	check.Equal(t, "version", e.Extensions()["entityversion"], "7")
}

func TestWeReadTheCloudEventsSDKsEvents(t *testing.T) {
	r := newRig(t)
	c := r.join(r.open(), "g", "orders")
	e := ce.New()
	e.SetID("id 1")
	e.SetType("com.example.placed")
	e.SetSource("https://example.com/shop")
	e.SetSubject("7")
	e.SetTime(noon)
	check.OK(t, e.SetData("text/plain", "hello"))
	record := &kgo.Record{Topic: r.topic("orders"), Value: e.Data()}
	for _, a := range attributes.Attributes() {
		if value := a.Get(e.Context); value != nil {
			text, err := types.Format(value)
			check.OK(t, err)
			name := a.PrefixedName()
			if a.Kind() == spec.DataContentType {
				name = "content-type"
			}
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(text)})
		}
	}
	check.OK(t, r.client().ProduceSync(r.ctx, record).FirstErr())
	m := r.expect(c, "hello")
	check.List(t, "fields", []string{m.ID, m.Topic, m.Source, m.ContentType, m.Headers["ce_type"], m.Headers["ce_subject"]},
		"id 1", "orders", "https://example.com/shop", "text/plain", "com.example.placed", "7")
	check.Equal(t, "time", m.Time.Equal(noon), true)
}

func TestKcatReadsOurEventsAndSendsItsOwn(t *testing.T) {
	kcat := kafkatest.Kcat(t)
	r := newRig(t)
	run := func(input string, args ...string) string {
		var complaints bytes.Buffer
		cmd := exec.CommandContext(r.ctx, kcat, append([]string{"-b", r.Addrs()[0], "-t", r.topic("user.created")}, args...)...)
		cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("kcat: %v: %s", err, &complaints)
		}
		return string(out)
	}
	tr := r.open()
	check.OK(t, tr.Publish(r.ctx, &transport.Message{ID: "one", Topic: "user.created", Key: "42", Body: []byte("ours")}))
	check.Contains(t, run("", "-C", "-c", "1", "-o", "beginning", "-f", "%k:%s %h"), "42:ours", "ce_id=one", "ce_type=user.created")

	c := r.join(tr, "g", "user.*")
	run("7:theirs\n", "-P", "-K", ":", "-H", "colour=red")
	first := r.receive(c)
	check.OK(t, first.Settle(r.ctx, transport.Settlement{Action: transport.Retry, Retries: 1}))
	m := r.expect(c, "theirs")
	check.List(t, "after a retry", []string{m.ID, m.Topic, m.Key, m.Headers["colour"]}, first.Message.ID, "user.created", "7", "red")
	check.Equal(t, "time", m.Time.Equal(first.Message.Time), true)
}
