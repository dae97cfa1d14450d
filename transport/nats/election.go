package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// In a cluster, each new stream and consumer elects a leader. That takes milliseconds, unless the first call for votes
// comes before the other servers listen: the next one follows 4 to 9 seconds later. Only the leader answers the first request
// to make it, but any server may answer a repeat or a lookup.

// electionPatience allows for a split vote too.
const electionPatience = 25 * time.Second

var errNoLeader = errors.New("the cluster has not elected its leader; check that most of the servers are up")

func checkLeader(cluster *jetstream.ClusterInfo) error {
	if cluster != nil && cluster.Leader == "" {
		return errNoLeader
	}
	return nil
}

// checkStarted fails unless the consumer has its place in the stream. In a cluster its first leader chooses that, even
// with one replica, and passes over the events that were stored before. A lookup may be answered sooner, and a pull is
// not. This one is invalid, so that it gets a refusal and takes no event.
func (g *group) checkStarted(ctx context.Context, s *session, info *jetstream.ConsumerInfo) error {
	if seen := g.seen.Load(); info.Delivered.Stream > 0 || g.blind.Load() || seen != nil && seen.Created.Equal(info.Created) {
		return nil
	}
	words := "CONSUMER.MSG.NEXT." + g.stream(s) + "." + g.name
	_, err := ask(ctx, s, words, func(ctx context.Context) (*natsgo.Msg, error) {
		return s.conn.RequestWithContext(ctx, s.api+words, []byte("{"))
	})
	switch {
	case errors.Is(err, natsgo.ErrNoResponders):
		return errNoLeader
	case errors.Is(err, natsgo.ErrPermissionViolation): // its feed reports that
		return nil
	}
	return err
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
		return checkLeader(info.Cluster)
	})
	return info, err
}
