package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// In a cluster, each new stream and consumer elects a leader. That takes milliseconds, unless the first call for votes
// comes before the other servers listen: the next one follows 4 to 9 seconds later. Only the leader answers the request
// that made it, but any server may answer a later one.

// electionPatience allows for a split vote too.
const electionPatience = 25 * time.Second

var errNoLeader = errors.New("the cluster has not elected its leader; check that most of the servers are up")

// checkLeader fails for an answer that does not come from a leader. A consumer's first leader chooses where it starts,
// and so passes over the events that were stored before. A server that has yet to set it up says nothing of a cluster.
func (s *session) checkLeader(cluster *jetstream.ClusterInfo) error {
	if cluster == nil && s.replicated.Load() || cluster != nil && cluster.Leader == "" {
		return errNoLeader
	}
	return nil
}

// awaitLeader repeats attempt while it fails as it would during an election.
func (s *session) awaitLeader(ctx context.Context, attempt func() error) error {
	giveUp := time.Now().Add(electionPatience)
	for {
		err := attempt()
		if !s.mayBeElecting(err) || time.Now().After(giveUp) {
			return err
		}
		if !pace.Sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("%w: %w", reason(ctx), err)
		}
	}
}

func (s *session) mayBeElecting(err error) bool {
	unanswered := errors.Is(err, errNoAnswer) || errors.Is(err, jetstream.ErrNoStreamResponse)
	return errors.Is(err, errNoLeader) || hasCode(err, codeNotAvailable) || unanswered && s.conn.ConnectedClusterName() != ""
}

// putConsumer makes or updates a consumer, and waits for its leader. It may send config more than once, so it is only
// for a consumer that nobody else gives other settings meanwhile.
func (s *session) putConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) (info *jetstream.ConsumerInfo, err error) {
	err = s.awaitLeader(ctx, func() error {
		c, err := ask(ctx, s, "CONSUMER.CREATE."+stream+"."+config.Durable, func(ctx context.Context) (jetstream.Consumer, error) {
			return s.js.CreateOrUpdateConsumer(ctx, stream, config)
		})
		if err != nil {
			return err
		}
		info = c.CachedInfo()
		return s.checkLeader(info.Cluster)
	})
	return info, err
}
