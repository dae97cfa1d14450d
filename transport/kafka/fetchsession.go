package kafka

import (
	"maps"
	"math"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// A broker has room for only so many sessions, and a small fetch gains little from one.
const minSessionPartitions = 8

// fetchSession is what a broker remembers of one poll, so that a request and its answer name only the
// partitions that have changed. It belongs to that poll's loop.
type fetchSession struct {
	id    int32 // 0 while the broker has given none
	epoch int32 // of the next request; 0 names every partition, and begins a new session
	has   map[partition]wish
}

func (fs *fetchSession) request(wishes []wish, wait time.Duration) *fetch.Request {
	request := &fetch.Request{
		ReplicaID: -1, MaxWaitTime: milliseconds(wait), MinBytes: 1, MaxBytes: fetchBytes,
		IsolationLevel: int8(kafkago.ReadCommitted), SessionID: fs.id, SessionEpoch: fs.epoch,
	}
	had := fs.has
	if fs.epoch == 0 {
		had = nil
	}
	if fs.has = nil; fs.epoch == 0 && len(wishes) < minSessionPartitions {
		request.SessionEpoch = -1
	} else {
		fs.has = make(map[partition]wish, len(wishes))
	}
	for _, at := range wishes { // a topic may be named more than once, which keeps the order
		if fs.has != nil {
			fs.has[at.partition] = at
		}
		was, known := had[at.partition]
		if delete(had, at.partition); known && was == at {
			continue
		}
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != at.topic {
			request.Topics = append(request.Topics, fetch.RequestTopic{Topic: at.topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, fetch.RequestPartition{
			Partition: at.index, CurrentLeaderEpoch: at.epoch, FetchOffset: at.offset, LogStartOffset: -1, PartitionMaxBytes: int32(at.bytes),
		})
	}
	for _, t := range byTopic(slices.Collect(maps.Keys(had))) {
		request.ForgottenTopics = append(request.ForgottenTopics, fetch.RequestForgottenTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return request
}

// note takes a request's outcome, and reports whether the broker had lost the session, which is no fault.
func (fs *fetchSession) note(answer *fetchAnswer, err error) (lost bool) {
	switch {
	case err != nil:
		lost = fs.epoch > 0 && hasCode(err, kafkago.FetchSessionIDNotFound, kafkago.InvalidFetchSessionEpoch)
		fs.restart()
	case answer.SessionID == 0:
		fs.id, fs.epoch = 0, 0
	default:
		fs.id, fs.epoch = answer.SessionID, fs.epoch%math.MaxInt32+1
	}
	return lost
}

// restart has the next request name every partition, in an order of its own choice.
func (fs *fetchSession) restart() { fs.epoch = 0 }
