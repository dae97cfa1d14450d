package nats

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

var errHeldByAnother = errors.New("another member has the partition")

// standIn holds a partition while storage is full, and its lease cannot be written. It has two parts, and neither
// takes storage.
//
// The claim is a consumer on the state stream, which the server deletes a term after its last update. Its start
// sequence is a random token. The server refuses to change that, so only the holder can renew it.
//
// The fence is a max_expires of pullLifetime on the partition's consumer. A member that has just written the lease
// looks for it, and then waits for the claim. The first release does not look, but its pulls last longer, so the
// server refuses them.
type standIn struct {
	group *group
	term  time.Duration

	token    uint64 // 0 unless this member may have the claim
	renewals int
}

// hold takes or renews the claim, and sees that the fence is up.
func (i *standIn) hold(ctx context.Context, s *session) error {
	if err := i.claim(ctx, s, i.term); err != nil {
		return err
	}
	return i.fence(ctx, s, pullLifetime)
}

// awaitOthers fails with errHeldByAnother while another member has a stand-in, and removes one that is left over.
func (i *standIn) awaitOthers(ctx context.Context, s *session) error {
	info, err := i.group.declare(ctx, s)
	if err != nil || info.Config.MaxRequestExpires != pullLifetime {
		return err
	}
	return i.drop(ctx, s)
}

// drop takes the fence down, which needs the claim, and then lets the claim expire. Deleting it could hit another's.
func (i *standIn) drop(ctx context.Context, s *session) error {
	if err := i.claim(ctx, s, i.term); err != nil {
		return err
	}
	if err := i.fence(ctx, s, 0); err != nil {
		return err
	}
	err := i.claim(ctx, s, time.Millisecond)
	i.token = 0
	return err
}

func (i *standIn) claim(ctx context.Context, s *session, term time.Duration) error {
	if i.token == 0 {
		i.token = 1 + rand.Uint64N(1<<53)
	}
	i.renewals++
	stream, name := s.t.names.state(), i.group.name
	_, err := ask(ctx, s, "CONSUMER.CREATE."+stream+"."+name, func(ctx context.Context) (jetstream.Consumer, error) {
		return s.js.CreateOrUpdateConsumer(ctx, stream, jetstream.ConsumerConfig{
			Durable: name, AckPolicy: jetstream.AckNonePolicy, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: i.token,
			InactiveThreshold: term + time.Duration(i.renewals), // only a new value restarts the server's timer
		})
	})
	api, answered := errors.AsType[*jetstream.APIError](err)
	switch {
	case answered && strings.Contains(api.Description, "start sequence can not be updated"):
		i.token = 0
		return errHeldByAnother
	case err != nil:
		return fmt.Errorf("storage is or was full, so a consumer on %q stands in for its lease: %w", stream, err)
	}
	return nil
}

func (i *standIn) fence(ctx context.Context, s *session, maxExpires time.Duration) error {
	info, err := i.group.declare(ctx, s)
	if err != nil || info.Config.MaxRequestExpires == maxExpires {
		return err
	}
	_, err = i.group.change(ctx, s, func(c *jetstream.ConsumerConfig) { c.MaxRequestExpires = maxExpires })
	return err
}
