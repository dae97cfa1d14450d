package kafkatest

import (
	"encoding/binary"
	"io"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request is one that a client has sent.
type Request struct {
	kmsg.Request
	ClientID   string
	Connection int64 // counts from 1
}

// Watch shows see each request on the plain connections that are made from now on, before its broker
// has it. Those of one connection come in order.
func (l Links) Watch(see func(Request)) {
	var connections atomic.Int64
	for _, p := range l {
		p.Tap(func() io.Writer { return &decoder{connection: connections.Add(1), see: see} })
	}
}

type decoder struct {
	connection int64
	see        func(Request)
	rest       []byte
}

func (d *decoder) Write(b []byte) (int, error) {
	for d.rest = append(d.rest, b...); len(d.rest) >= 4; {
		end := 4 + int(binary.BigEndian.Uint32(d.rest))
		if len(d.rest) < end {
			break
		}
		d.decode(kbin.Reader{Src: d.rest[4:end]})
		d.rest = d.rest[end:]
	}
	return len(b), nil
}

func (d *decoder) decode(frame kbin.Reader) {
	request := kmsg.RequestForKey(frame.Int16())
	if request == nil {
		return
	}
	request.SetVersion(frame.Int16())
	frame.Int32() // the correlation ID
	client := frame.NullableString()
	if request.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if client != nil && request.ReadFrom(frame.Src) == nil {
		d.see(Request{request, *client, d.connection})
	}
}
