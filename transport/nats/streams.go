package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/pace"
)

// A retry record outlives the longest delay by enough for its group to be away for weeks.
const stateLifetime = 30 * 24 * time.Hour

func (t *Transport) streams() []jetstream.StreamConfig {
	return []jetstream.StreamConfig{
		{
			// An event goes once every group has acknowledged it, which makes room in a full stream.
			Name: t.names.events(), Subjects: t.names.eventSubjects(), Replicas: t.cfg.Replicas,
			Retention: jetstream.InterestPolicy, Discard: jetstream.DiscardNew,
			MaxMsgs: t.cfg.MaxStreamEvents, MaxBytes: t.cfg.MaxStreamBytes,
		},
		{
			Name: t.names.dead(), Subjects: []string{t.names.deadSubject("*")}, Replicas: t.cfg.Replicas,
			Discard: jetstream.DiscardNew, MaxBytes: t.cfg.MaxDeadLetterBytes,
		},
		{
			// Apart from the events, so that a full stream cannot stop the retries that would empty it.
			Name: t.names.state(), Subjects: []string{t.names.state() + ".>"}, Replicas: t.cfg.Replicas,
			MaxMsgsPerSubject: 1, MaxAge: stateLifetime, MaxBytes: t.maxStateBytes,
		},
	}
}

func (s *session) findStream(ctx context.Context, name string) (jetstream.Stream, error) {
	return ask(ctx, s, "STREAM.INFO."+name, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, name) })
}

// countSubjects returns how many messages a stream has on each subject that matches filter.
func (s *session) countSubjects(ctx context.Context, name, filter string) (map[string]uint64, error) {
	return ask(ctx, s, "STREAM.INFO."+name, func(ctx context.Context) (map[string]uint64, error) {
		stream, err := s.js.Stream(ctx, name) // Info writes to its handle, so a shared one will not do
		if err != nil {
			return nil, err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err != nil {
			return nil, err
		}
		return info.State.Subjects, nil
	})
}

// needStreams declares the namespace's streams, unless this session has.
func (s *session) needStreams(ctx context.Context) error {
	if s.declared.Load() {
		return nil
	}
	select {
	case s.declaring <- struct{}{}:
		defer func() { <-s.declaring }()
	case <-ctx.Done():
		return reason(ctx)
	}
	if s.declared.Load() {
		return nil
	}
	if err := s.declareStreams(ctx); err != nil {
		return err
	}
	s.t.hadStreams.Store(true)
	s.declared.Store(true)
	return nil
}

// declareStreams never changes a limit of a stream: a lower limit would discard events.
func (s *session) declareStreams(ctx context.Context) error {
	wanted := s.t.streams()
	streams, errs := s.findAll(ctx, wanted)
	for i, want := range wanted {
		stream, err := streams[i], errs[i]
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			if stream, err = s.createStream(ctx, want); err == nil && s.t.hadStreams.Load() {
				s.t.hub.Problem(fmt.Errorf("stream %q was gone, with all that it held, and has been made again", want.Name))
			}
		}
		if errors.Is(err, natsgo.ErrNoResponders) && s.t.cfg.Domain != "" {
			return fmt.Errorf("JetStream is not enabled, or not ready, in the Domain %q: %w", s.t.cfg.Domain, err)
		}
		if errors.Is(err, natsgo.ErrNoResponders) {
			return fmt.Errorf("JetStream is not enabled, or not ready, or needs a Domain; enable it for the server and the account, or set Domain: %w", err)
		}
		if errors.Is(err, natsgo.ErrPermissionViolation) && len(s.t.cfg.Streams) == 0 {
			err = fmt.Errorf("%w; an account that may only read connects by its ReadOnly subscription", err)
		}
		if err != nil {
			return fmt.Errorf("stream %q: %w", want.Name, err)
		}
		got := stream.CachedInfo().Config
		if err := s.t.names.checkStream(got, want); err != nil && !s.t.hadStreams.Load() {
			return err
		}
		switch s.review(got, want); want.Name {
		case s.t.names.events():
			s.allowBatches(ctx, got)
		case s.t.names.state():
			s.state = stream
		}
	}
	return nil
}

// findAll looks the streams up in one round trip.
func (s *session) findAll(ctx context.Context, wanted []jetstream.StreamConfig) ([]jetstream.Stream, []error) {
	streams, errs := make([]jetstream.Stream, len(wanted)), make([]error, len(wanted))
	var finding sync.WaitGroup
	for i, want := range wanted {
		finding.Go(func() { streams[i], errs[i] = s.findStream(ctx, want.Name) })
	}
	finding.Wait()
	return streams, errs
}

func (s *session) createStream(ctx context.Context, want jetstream.StreamConfig) (jetstream.Stream, error) {
	var stream jetstream.Stream
	create := func() (err error) {
		stream, err = ask(ctx, s, "STREAM.CREATE."+want.Name, func(ctx context.Context) (jetstream.Stream, error) {
			return s.js.CreateStream(ctx, want)
		})
		if err != nil {
			return err
		}
		return checkLeader(stream.CachedInfo().Cluster)
	}
	err := s.awaitLeader(ctx, create)
	if hasCode(err, codeNeedsMaxBytes) {
		if want.MaxBytes, err = s.shareOf(ctx, want); err != nil {
			return nil, err
		}
		if err = s.awaitLeader(ctx, create); err == nil {
			s.t.hub.Notice(fmt.Sprintf("the account has max_bytes_required, so stream %q has a max_bytes of %d", want.Name, want.MaxBytes))
		}
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another process has just made it, with another share
		return s.findStream(ctx, want.Name)
	}
	return stream, err
}

// review reports what is wrong with a stream, once for each change. An operator's edit must not stop a running
// service.
func (s *session) review(got, want jetstream.StreamConfig) {
	if want.Name == s.t.names.events() {
		s.batches.allowed.Store(got.AllowBatchPublish)
	}
	err, losses := s.t.names.checkStream(got, want), s.t.names.losses(got)
	hindrances := s.t.hindrances(got)
	verdict := fmt.Sprint(err, losses, hindrances)
	if before, _ := s.t.verdicts.Swap(want.Name, verdict); before == verdict {
		return
	}
	if err != nil {
		s.t.hub.Problem(err)
	}
	if hindrances != nil {
		s.t.hub.Notice(fmt.Sprintf("stream %q: %s", want.Name, strings.Join(hindrances, "; ")))
	}
	if losses != nil {
		s.t.hub.Notice(fmt.Sprintf("stream %q can lose messages: %s", want.Name, strings.Join(losses, "; ")))
	}
}

// watchStreams notices a stream that was deleted or edited, even if nothing uses it for now.
func (s *session) watchStreams() {
	for wanted := s.t.streams(); pace.Sleep(s.ctx, checkInterval); {
		s.watchJoined()
		if !s.declared.Load() {
			continue
		}
		streams, errs := s.findAll(s.ctx, wanted)
		for i, want := range wanted {
			if errs[i] == nil {
				s.review(streams[i].CachedInfo().Config, want)
			} else if errors.Is(errs[i], jetstream.ErrStreamNotFound) {
				pace.Signal(s.doubt)
			}
		}
	}
}

// findStreams fails if a stream is gone, or has no leader for longer than an election takes. The next
// session then restores it, and the status shows the gap.
func (s *session) findStreams() error {
	if !s.declared.Load() {
		return nil
	}
	giveUp := time.Now().Add(2 * answerTimeout)
	for _, want := range s.t.streams() {
		for {
			_, err := s.findStream(s.ctx, want.Name)
			if err == nil {
				break
			}
			if errors.Is(err, jetstream.ErrStreamNotFound) || time.Now().After(giveUp) || !pace.Sleep(s.ctx, 250*time.Millisecond) {
				return fmt.Errorf("stream %q: %w", want.Name, err)
			}
		}
	}
	return nil
}
