package kafka

import (
	"errors"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// causes says what an operator should look for, where a code's own text does not.
var causes = map[kafkago.Error]string{
	kafkago.TopicAuthorizationFailed:     "no ACL allows the account to do this with the topic",
	kafkago.GroupAuthorizationFailed:     "no ACL allows the account to do this with the group",
	kafkago.ClusterAuthorizationFailed:   "no ACL allows the account to do this on the cluster",
	kafkago.NotEnoughReplicas:            "it has fewer in-sync replicas than min.insync.replicas",
	kafkago.NotEnoughReplicasAfterAppend: "it has fewer in-sync replicas than min.insync.replicas",
	kafkago.GroupMaxSizeReached:          "the group has as many members as group.max.size allows",
	kafkago.OffsetNotAvailable:           "its new leader has yet to catch up",
	kafkago.NetworkException:             "the broker lost its connection to another",
	kafkago.RequestTimedOut:              "the broker's in-sync replicas or its controller did not confirm it in time",
}

// refusal returns the error for a code in a broker's answer, in its class, or nil for no error.
func refusal(code int16, detail string) error {
	if code == 0 {
		return nil
	}
	class := transport.ErrUnavailable
	switch kafkago.Error(code) {
	case kafkago.ThrottlingQuotaExceeded, kafkago.PolicyViolation, kafkago.GroupMaxSizeReached:
		class = transport.ErrQuota
	case kafkago.TopicAuthorizationFailed, kafkago.GroupAuthorizationFailed, kafkago.ClusterAuthorizationFailed:
		class = event.ErrDenied
	case kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge, kafkago.InvalidRecord, kafkago.InvalidTimestamp,
		kafkago.InvalidTopic, kafkago.InvalidPartitionNumber, kafkago.InvalidReplicationFactor, kafkago.InvalidConfiguration,
		kafkago.InvalidGroupId, kafkago.InvalidSessionTimeout, kafkago.InconsistentGroupProtocol,
		kafkago.UnsupportedCompressionType, kafkago.UnsupportedForMessageFormat, kafkago.UnsupportedVersion,
		kafkago.InvalidRequest, kafkago.InvalidRequiredAcks, kafkago.InvalidReplicaAssignment,
		kafkago.OffsetMetadataTooLarge, kafkago.InvalidCommitOffsetSize:
		class = transport.ErrPermanent
	}
	var err error = kafkago.Error(code)
	for _, more := range []string{causes[kafkago.Error(code)], detail} {
		if more != "" {
			err = fmt.Errorf("%s: %w", more, err)
		}
	}
	return fmt.Errorf("%w: %w", class, err)
}

var errNoAnswer = fmt.Errorf("%w: the broker's answer left it out", transport.ErrUnavailable)

// lostError is a connection that failed while the session went on, as when a broker has shut down.
type lostError struct{ error }

func (e lostError) Unwrap() error { return e.error }

// outageError is why a session ended.
type outageError struct{ error }

func (e outageError) Unwrap() error { return e.error }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func hasCode(err error, codes ...kafkago.Error) bool {
	code, ok := errors.AsType[kafkago.Error](err)
	return ok && slices.Contains(codes, code)
}

// moving reports whether err says that a leader or coordinator is elsewhere or not ready, which the
// cluster settles by itself in a moment.
func moving(err error) bool {
	if err == nil || errors.Is(err, transport.ErrPermanent) || is[outageError](err) {
		return false
	}
	return is[lostError](err) || hasCode(err,
		kafkago.NotLeaderForPartition, kafkago.LeaderNotAvailable, kafkago.UnknownTopicOrPartition, kafkago.OffsetNotAvailable,
		kafkago.FencedLeaderEpoch, kafkago.UnknownLeaderEpoch, kafkago.KafkaStorageError, kafkago.ReplicaNotAvailable,
		kafkago.BrokerNotAvailable, kafkago.NotController,
		kafkago.NotCoordinatorForGroup, kafkago.GroupCoordinatorNotAvailable, kafkago.GroupLoadInProgress)
}

// outOfSequence reports whether a broker has lost track of the producer's batches for a partition.
func outOfSequence(err error) bool {
	return hasCode(err, kafkago.OutOfOrderSequenceNumber, kafkago.UnknownProducerId, kafkago.InvalidProducerEpoch,
		kafkago.InvalidProducerIDMapping, kafkago.ProducerFenced)
}

// mayBeStored reports whether a broker may have appended a batch for which it, or its connection, gave err.
func mayBeStored(err error) bool {
	return transport.MayHaveArrived(err) && !errors.Is(err, transport.ErrQuota) && !outOfSequence(err) &&
		!hasCode(err, kafkago.NotEnoughReplicas, kafkago.InvalidMessage)
}

func aboutTopic(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("Kafka topic %q: %w", name, err) //nolint:staticcheck // a proper noun
}

func aboutGroup(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("group %q: %w", name, err)
}
