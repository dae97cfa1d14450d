package eventlog_test

import (
	"bytes"
	"encoding/base64"
	"os"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

func TestAPackedEventIsRecordedAndResentPackedOrNotAtAll(t *testing.T) {
	path := t.TempDir()
	files, err := payload.OpenDir(path)
	check.OK(t, err)
	keys, err := payload.ParseKeys("p1:" + base64.StdEncoding.EncodeToString(make([]byte, 32)))
	check.OK(t, err)
	packer, err := payload.New(payload.Config{Keys: keys, Store: files, StoreAbove: 1})
	check.OK(t, err)
	s, k := &ownStore{}, key(t, "k", 1)
	r := newRig(t, s, eventlog.Config{Keys: []eventlog.Key{k}}, eventbus.Config{Payload: packer})
	m := &transport.Message{ID: "e1", Topic: "t", Body: []byte(`{"name":"Lovelace"}`)}

	check.OK(t, os.Rename(path, path+".away"))
	check.Is(t, r.bus.Publish(t.Context(), m), transport.ErrUnavailable)
	r.written(1)
	refused(t, reader(t, s, k), eventlog.Ref{ID: "e1"}, eventlog.ErrNoOriginal, "could not be packed")

	check.OK(t, os.Rename(path+".away", path))
	r.publish(m)
	r.written(2)
	check.List(t, "the bodies", each(list(t, s, eventlog.Query{}), func(r eventlog.Record) string { return r.Body }), "", redact.Withheld)
	again := resent(t, reader(t, s, k), eventlog.Ref{ID: "e1"})
	check.Equal(t, "whether it is legible", bytes.Contains(again.Body, []byte("Lovelace")), false)
	plain, err := packer.Unpack(t.Context(), again)
	check.OK(t, err)
	check.Same(t, "the body", plain.Body, m.Body)
}
