package nats

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/transport"
)

const maxJoined = 32

// joinedStream is one of [Config.Streams], as it was last seen.
type joinedStream struct {
	name   string
	config jetstream.StreamConfig
	denied error // why config is not known
}

// joinedStreams is what a transport knows of them. The zero value has none.
type joinedStreams struct {
	latest atomic.Pointer[[]joinedStream]
}

func (j *joinedStreams) all() []joinedStream {
	if all := j.latest.Load(); all != nil {
		return *all
	}
	return nil
}

// storing returns the stream that takes the events of topic or may do so, or nil if they go to the namespace's.
func (j *joinedStreams) storing(topic string) (unknown *joinedStream) {
	all := j.all()
	for i := range all {
		if slices.ContainsFunc(all[i].config.Subjects, func(subject string) bool { return contains(subject, topic) }) {
			return &all[i]
		}
		if all[i].denied != nil {
			unknown = &all[i]
		}
	}
	return unknown
}

func (j *joinedStream) checkPublish(topic string) error {
	switch {
	case j.denied != nil:
		return fmt.Errorf("the subjects of stream %q decide where an event goes, and cannot be read: %w", j.name, j.denied)
	case j.config.NoAck:
		return findings{"no_ack is set, so nothing would be confirmed"}.refuse(fmt.Sprintf("stream %q", j.name))
	case hasTail(topic):
		return fmt.Errorf("%w: topic %q has the word >, which is a wildcard in stream %q", transport.ErrPermanent, topic, j.name)
	}
	return nil
}

func hasTail(pattern string) bool { return slices.Contains(strings.Split(pattern, "."), ">") }

// placeholder is a function in the destination of a subject transform.
var placeholder = regexp.MustCompile(`(\{\{|\$[0-9]).*`)

// stored returns filters for the subjects that the stream's messages have, as far as its settings tell.
func (j *joinedStream) stored() []string {
	subjects := slices.Clone(j.config.Subjects)
	add := func(t jetstream.SubjectTransformConfig) {
		if t.Destination == "" {
			t.Destination = t.Source
		}
		if t.Destination != "" {
			subjects = append(subjects, placeholder.ReplaceAllString(t.Destination, ">"))
		}
	}
	if t := j.config.SubjectTransform; t != nil {
		subjects = slices.DeleteFunc(subjects, func(subject string) bool { return t.Source == "" || contains(t.Source, subject) })
		add(*t)
	}
	for _, source := range append(slices.Clone(j.config.Sources), j.config.Mirror) {
		if source != nil {
			add(jetstream.SubjectTransformConfig{Source: source.FilterSubject})
			for _, t := range source.SubjectTransforms {
				add(t)
			}
		}
	}
	return subjects
}

// findJoined reads the joined streams' settings. Only the first connect fails for one that is missing: its owner's
// mistake must not stop the other topics of a running service.
func (s *session) findJoined(ctx context.Context) error {
	return s.readJoined(ctx, func(joinedStream) bool { return true })
}

// watchJoined follows their owners' changes. It does not repeat a request that was denied.
func (s *session) watchJoined() {
	_ = s.readJoined(s.ctx, func(j joinedStream) bool { return j.denied == nil }) // it asks again soon
	if len(s.t.cfg.Streams) == 0 {
		return
	}
	for _, c := range s.t.consumers.All() {
		if err := s.t.joined.checkSource(c.groups[0]); err != nil {
			s.t.hub.Problem(err)
		}
	}
}

func (s *session) readJoined(ctx context.Context, due func(joinedStream) bool) error {
	before := s.t.joined.all()
	all := make([]joinedStream, len(s.t.cfg.Streams))
	copy(all, before)
	var wanted []jetstream.StreamConfig
	for i, name := range s.t.cfg.Streams {
		if due(all[i]) {
			wanted = append(wanted, jetstream.StreamConfig{Name: name})
		}
	}
	streams, errs := s.findAll(ctx, wanted)
	for i, want := range wanted {
		j := &all[slices.Index(s.t.cfg.Streams, want.Name)]
		switch err := errs[i]; {
		case err == nil:
			*j = joinedStream{name: want.Name, config: streams[i].CachedInfo().Config}
		case errors.Is(err, natsgo.ErrPermissionViolation):
			*j = joinedStream{name: want.Name, denied: err}
		case before == nil:
			return fmt.Errorf("stream %q, which Streams names: %w", want.Name, err)
		case errors.Is(err, jetstream.ErrStreamNotFound):
			s.t.hub.Problem(fmt.Errorf("stream %q is gone, and only its owner can make it again", want.Name))
		}
	}
	if len(wanted) > 0 {
		s.t.joined.latest.Store(&all)
	}
	return nil
}
