package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// kafka-go encodes and decodes all messages but the three here. They are not registered with it, since
// that would change kafka-go for the whole program.

const (
	requestIDAt  = 8 // after the size, the API and its version
	epochVersion = 3
)

var errNotOffered = refusal(int16(kafkago.UnsupportedVersion), "the broker does not offer it")

// newestVersions holds requests below the versions that kafka-go gets wrong. From version 1 it reads
// the error code of Heartbeat and LeaveGroup from the wrong place, and so never sees a rebalance.
//
// From Fetch 11 a broker that is no longer the leader answers from its own copy, which may lag, and
// never says that the leader has moved.
var newestVersions = map[protocol.ApiKey]int16{
	protocol.Heartbeat: 0, protocol.LeaveGroup: 0, protocol.JoinGroup: 5, protocol.SyncGroup: 3, protocol.CreateTopics: 4,
	protocol.Fetch: 10, protocol.InitProducerId: 1,
}

// chooseVersions returns the version to use of each request that a broker offers.
func chooseVersions(offer *apiversions.Response) (map[protocol.ApiKey]int16, error) {
	if offer.ErrorCode != 0 {
		return nil, kafkago.Error(offer.ErrorCode)
	}
	versions := map[protocol.ApiKey]int16{}
	for _, api := range offer.ApiKeys {
		key := protocol.ApiKey(api.ApiKey)
		switch newest, held := newestVersions[key]; {
		case key == protocol.OffsetForLeaderEpoch:
			if api.MinVersion <= epochVersion && epochVersion <= api.MaxVersion {
				versions[key] = epochVersion
			}
		case held:
			versions[key] = min(key.SelectVersion(api.MinVersion, api.MaxVersion), newest)
		default:
			versions[key] = key.SelectVersion(api.MinVersion, api.MaxVersion)
		}
	}
	if versions[protocol.Produce] < 3 || versions[protocol.Metadata] < 4 {
		return nil, errors.New("the broker is too old to carry headers")
	}
	return versions, nil
}

// encodeRequest returns a whole frame, with 0 for its correlation ID.
func encodeRequest(request protocol.Message, version int16, clientID string) ([]byte, error) {
	if own, ok := request.(*epochRequest); ok {
		frame, err := protocol.Marshal(version, epochFrame{API: int16(own.ApiKey()), Version: version, ClientID: clientID, Request: *own})
		if err == nil {
			binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
		}
		return frame, err
	}
	if prepared, ok := request.(protocol.PreparedMessage); ok {
		prepared.Prepare(version)
	}
	var frame wholeFrame
	err := protocol.WriteRequest(&frame, version, 0, clientID, request)
	return frame, err
}

// wholeFrame is written in pieces, and takes its capacity from the size that the first begins with.
type wholeFrame []byte

func (f *wholeFrame) Write(piece []byte) (int, error) {
	if *f == nil && len(piece) >= 4 {
		*f = make([]byte, 0, 4+int(binary.BigEndian.Uint32(piece)))
	}
	*f = append(*f, piece...)
	return len(piece), nil
}

func decodeAnswer(frame []byte, api protocol.ApiKey, version int16) (answer protocol.Message, err error) {
	switch api {
	case protocol.Fetch:
		answer = new(fetchAnswer)
	case protocol.OffsetForLeaderEpoch:
		answer = new(epochAnswer)
	default:
		_, answer, err = protocol.ReadResponse(bytes.NewReader(frame), api, version)
		return answer, err
	}
	return answer, protocol.Unmarshal(frame[8:], version, answer)
}

// fetchAnswer leaves the batches as bytes: kafka-go's own type drops their last offsets and append times.
type fetchAnswer struct {
	ThrottleTimeMs int32 `kafka:"min=v4,max=v10"`
	ErrorCode      int16 `kafka:"min=v7,max=v10"`
	SessionID      int32 `kafka:"min=v7,max=v10"`
	Topics         []struct {
		Name       string           `kafka:"min=v4,max=v10"`
		Partitions []fetchPartition `kafka:"min=v4,max=v10"`
	} `kafka:"min=v4,max=v10"`
}

type fetchPartition struct {
	Index            int32                       `kafka:"min=v4,max=v10"`
	ErrorCode        int16                       `kafka:"min=v4,max=v10"`
	HighWatermark    int64                       `kafka:"min=v4,max=v10"`
	LastStableOffset int64                       `kafka:"min=v4,max=v10"`
	LogStartOffset   int64                       `kafka:"min=v5,max=v10"`
	Aborted          []fetch.ResponseTransaction `kafka:"min=v4,max=v10"`
	Batches          []byte                      `kafka:"min=v4,max=v10"`
}

func (*fetchAnswer) ApiKey() protocol.ApiKey { return protocol.Fetch } //nolint:revive // kafka-go names it

// epochRequest asks where a leader's epoch ended in a partition.
type epochRequest struct {
	ReplicaID int32        `kafka:"min=v3,max=v3"`
	Topics    []epochTopic `kafka:"min=v3,max=v3"`
}

type epochTopic struct {
	Name       string           `kafka:"min=v3,max=v3"`
	Partitions []epochPartition `kafka:"min=v3,max=v3"`
}

type epochPartition struct {
	Index        int32 `kafka:"min=v3,max=v3"`
	CurrentEpoch int32 `kafka:"min=v3,max=v3"`
	Epoch        int32 `kafka:"min=v3,max=v3"`
}

type epochFrame struct {
	Size     int32        `kafka:"min=v3,max=v3"`
	API      int16        `kafka:"min=v3,max=v3"`
	Version  int16        `kafka:"min=v3,max=v3"`
	ID       int32        `kafka:"min=v3,max=v3"`
	ClientID string       `kafka:"min=v3,max=v3"`
	Request  epochRequest `kafka:"min=v3,max=v3"`
}

type epochAnswer struct {
	ThrottleTimeMs int32 `kafka:"min=v3,max=v3"`
	Topics         []struct {
		Name       string `kafka:"min=v3,max=v3"`
		Partitions []struct {
			ErrorCode int16 `kafka:"min=v3,max=v3"`
			Index     int32 `kafka:"min=v3,max=v3"`
			Epoch     int32 `kafka:"min=v3,max=v3"`
			End       int64 `kafka:"min=v3,max=v3"`
		} `kafka:"min=v3,max=v3"`
	} `kafka:"min=v3,max=v3"`
}

func (*epochRequest) ApiKey() protocol.ApiKey { return protocol.OffsetForLeaderEpoch } //nolint:revive // kafka-go names it
func (*epochAnswer) ApiKey() protocol.ApiKey  { return protocol.OffsetForLeaderEpoch } //nolint:revive // kafka-go names it
