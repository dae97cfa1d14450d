package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const deleteMessage = "STREAM.MSG.DELETE."

// retryRecord is what a group knows of an event that it has retried. The server counts deliveries
// only, and cannot tell a retry from a release or a lost connection. It is a stored format.
type retryRecord struct {
	Retries     int       `json:"retries"`
	Deliveries  uint64    `json:"deliveries"` // the server's count when the event was last put off
	Due         time.Time `json:"due"`
	PostponedAt time.Time `json:"postponed_at,omitzero"`

	sequence uint64 // in the state stream; 0 if there is no record
}

// recordSubject has the event's time beside its sequence, which starts again in a new stream.
func (d *delivery) recordSubject() string {
	return d.feed.s.t.names.retryPrefix(d.feed.group.name) + d.place()
}

func (d *delivery) loadRecord(ctx context.Context) error {
	stored, err := d.feed.s.lookUp(ctx, d.recordSubject())
	if d.lookedUp = err == nil; stored == nil {
		return err
	}
	if json.Unmarshal(stored.Data, &d.record) != nil {
		d.record = retryRecord{} // the event gets its attempts anew, which is better than never
	}
	d.record.sequence = stored.Sequence
	return nil
}

// putOff hands d back until the record is due. The record comes first, so that whoever gets d next finds it.
func (d *delivery) putOff(ctx context.Context, record retryRecord) error {
	record.Deliveries = d.meta.NumDelivered
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if record.sequence, err = d.feed.s.store(ctx, &natsgo.Msg{Subject: d.recordSubject(), Data: data}); err != nil {
		return err
	}
	d.record = record
	return d.feed.answer(d, delayedNak(time.Until(record.Due)))
}

// delayedNak has the server send a message again after wait.
func delayedNak(wait time.Duration) []byte {
	if wait <= 0 {
		return nak
	}
	return fmt.Appendf(nil, `%s {"delay":%d}`, nak, wait)
}

// lookUp returns the state stream's message on subject, or nil.
func (s *session) lookUp(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	stored, err := s.get(ctx, s.t.names.state(), messageQuery{LastOn: subject})
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, nil
	case errors.Is(err, jetstream.ErrStreamNotFound):
		pace.Signal(s.doubt)
	}
	return stored, err
}

// replace stores data on subject, provided that its latest message is still last; 0 is none.
func (s *session) replace(ctx context.Context, subject string, last uint64, data []byte) (sequence uint64, err error) {
	header := natsgo.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(last, 10)}}
	return s.store(ctx, &natsgo.Msg{Subject: subject, Header: header, Data: data})
}

// erase removes a message from the state stream without waiting. Failing that, it expires.
func (s *session) erase(sequence uint64) {
	subject := s.api + deleteMessage + s.t.names.state()
	_ = s.conn.PublishRequest(subject, s.inbox+"0", deleteRequest(sequence))
}

func deleteRequest(sequence uint64) []byte {
	return fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, sequence)
}
