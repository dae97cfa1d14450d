package contracts

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/protobuf"
)

const (
	// canary is in each encrypted event, and must be found nowhere else.
	canary = "Canary7Qx4Zebra"

	// control is in each other event. A search that does not find it would not find the canary either.
	control = "Control3Kw9Heron"
)

// kind is an event as one program writes it, and as another reads it.
type kind struct {
	topic   string
	steps   string // how it travels: the header "hf-payload"
	message func() (*eventbus.Message, error)

	// route gives h the text that an error could quote from the value. It fails r if that is not the expected value.
	route func(r *rig, h func(ctx context.Context, quote string) error) eventbus.Route

	// answer replies to the event with the same event, and request sends it and reads that reply.
	answer  func(r *rig, server *eventbus.Bus) eventbus.Route
	request func(r *rig, caller *eventbus.Bus)
}

func newKind[W, R any](writer eventbus.Topic[W], reader eventbus.Topic[R], steps string, sent W, expected func(R) bool, quote func(R) string) kind {
	verify := func(r *rig, what string, v R) {
		if !expected(v) {
			r.Errorf("the %s of %s arrived as %.200s", what, reader.Name(), quote(v))
		}
	}
	return kind{
		topic: writer.Name(), steps: steps,
		message: func() (*eventbus.Message, error) { return writer.Message(sent) },
		route: func(r *rig, h func(context.Context, string) error) eventbus.Route {
			return reader.Route(func(ctx context.Context, v R) error {
				verify(r, "event", v)
				return h(ctx, quote(v))
			})
		},
		answer: func(r *rig, server *eventbus.Bus) eventbus.Route {
			return eventbus.NewFunction(reader, writer).Route(server, func(_ context.Context, v R) (W, error) {
				verify(r, "request", v)
				return sent, nil
			})
		},
		request: func(r *rig, caller *eventbus.Bus) {
			if v, err := eventbus.NewFunction(writer, reader).Request(r.ctx, caller, sent); err != nil {
				r.Errorf("the request of %s: %v", writer.Name(), err)
			} else {
				verify(r, "reply", v)
			}
		},
	}
}

// kinds are the small events. Those that are encrypted are written with the old key.
func kinds() []kind {
	return []kind{
		encryptedKind(), protobufKind(), upgradedKind(),
		fileKind("patient.scanned", "aes-256-gcm="+oldKey+",stored", file(canary, 2*storeAbove)),
		fileKind("open.report.written", "zstd", bytes.Repeat([]byte(control), 1000)),
	}
}

const hugeTopic = "open.video.uploaded"

var hugeFile = sync.OnceValue(func() []byte { return file(control, 100_000_000) })

func hugeKind() kind { return fileKind(hugeTopic, "stored", hugeFile()) }

// note has no field whose name redaction would take for a secret's.
type note struct{ Text string }

func encryptedKind() kind {
	topic, sent := eventbus.NewTopic[note]("patient.noted").RequireEncryption(), note{"allergic to " + canary}
	return newKind(topic, topic, "aes-256-gcm="+oldKey, sent,
		func(n note) bool { return n == sent }, func(n note) string { return fmt.Sprintf("%+v", n) })
}

func protobufKind() kind {
	topic := eventbus.NewTopic[*apipb.Method]("open.method.added").WithMessageCodec(protobuf.Binary[*apipb.Method]())
	sent := &apipb.Method{Name: control, RequestTypeUrl: "shop/Payment", ResponseStreaming: true}
	return newKind(topic, topic, "", sent, func(m *apipb.Method) bool { return proto.Equal(m, sent) }, (*apipb.Method).GetName)
}

type (
	userV1 struct{ Name string }
	userV2 struct{ First, Last string }
	userV3 struct{ Given, Family, Locale string }
)

func upgradedKind() kind {
	const name = "open.user.created"
	v1 := eventbus.NewTopic[userV1](name)
	v2 := eventbus.NewTopic[userV2](name).WithSchemaVersion(2, eventbus.Upgrade(v1, func(u userV1) (userV2, error) {
		first, last, _ := strings.Cut(u.Name, " ")
		return userV2{first, last}, nil
	}))
	v3 := eventbus.NewTopic[userV3](name).WithSchemaVersion(3, eventbus.Upgrade(v2, func(u userV2) (userV3, error) {
		return userV3{u.First, u.Last, "en"}, nil
	}))
	return newKind(v1, v3, "", userV1{"Ada " + control},
		func(u userV3) bool { return u == userV3{"Ada", control, "en"} }, func(u userV3) string { return fmt.Sprintf("%+v", u) })
}

// file returns bytes that begin with title and cannot be compressed.
func file(title string, size int) []byte {
	// Repeating a block is quick under the race detector. This one is longer than zstd looks back.
	block := make([]byte, min(size, 9<<20))
	_, _ = rand.NewChaCha8([32]byte{}).Read(block) // it never fails
	data := slices.Repeat(block, size/len(block)+1)[:size]
	copy(data, title+" ")
	return data
}

func fileKind(name, steps string, sent []byte) kind {
	topic := eventbus.NewTopic[[]byte](name).WithCodec(fileCodec{})
	return newKind(topic, topic, steps, sent,
		func(got []byte) bool { return bytes.Equal(got, sent) }, func(got []byte) string { return fmt.Sprintf("%q", got[:min(len(got), 32)]) })
}

type fileCodec struct{}

func (fileCodec) ContentType() string                   { return "video/mp4" }
func (fileCodec) Marshal(body []byte) ([]byte, error)   { return body, nil }
func (fileCodec) Unmarshal(body []byte) ([]byte, error) { return body, nil }
