package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/protocol/createtopics"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

const (
	retryKeep  = 7 * 24 * time.Hour
	replayKeep = 30 * 24 * time.Hour
	headerRoom = 512 << 10 // for the largest headers, escaped
)

// topicSpec is a topic, with the settings to create it with.
type topicSpec struct {
	name       string
	real       string        // see [home]
	partitions int           // 0 if it is another's to create
	maxBytes   int           // 0 for the broker's default
	retention  time.Duration // 0 for the broker's default; negative for ever
	segment    time.Duration // 0 for the broker's default
	compact    bool
}

// blame names the topic in the error of its layout. One who cannot create or see it may well mean its real name.
func (spec topicSpec) blame(l layout) error {
	if l.err != nil && l.alias == "" && spec.real != "" && (spec.partitions == 0 || errors.Is(l.err, event.ErrDenied)) {
		return aboutTopic(spec.real, fmt.Errorf("the account can see no topic of that name; %w", aboutTopic(spec.name, l.err)))
	}
	return aboutTopic(cmp.Or(l.alias, spec.name), l.err)
}

func (t *Transport) eventTopic(h home) topicSpec {
	if h.existing {
		return topicSpec{name: h.name}
	}
	spec := topicSpec{name: h.name, real: h.real, partitions: t.cfg.Partitions}
	if t.cfg.MaxBodyBytes > defaultMaxBody {
		spec.maxBytes = t.cfg.MaxBodyBytes + headerRoom
	}
	return spec
}

// copyTopic leaves room for a copy's own headers, and for a record that came compressed.
func (t *Transport) copyTopic(name string, retention time.Duration) topicSpec {
	return topicSpec{name: name, partitions: 1, retention: retention, maxBytes: max(8<<20, t.cfg.MaxBodyBytes+2*headerRoom)}
}

func (spec topicSpec) configs() (all []createtopics.RequestConfig) {
	set := func(name, value string) { all = append(all, createtopics.RequestConfig{Name: name, Value: value}) }
	if spec.maxBytes != 0 {
		set("max.message.bytes", strconv.Itoa(spec.maxBytes))
	}
	if spec.retention != 0 {
		set("retention.ms", strconv.FormatInt(max(spec.retention.Milliseconds(), -1), 10))
		set("retention.bytes", "-1") // or the broker's log.retention.bytes would cut that short
	}
	if spec.segment != 0 {
		set("segment.ms", strconv.FormatInt(spec.segment.Milliseconds(), 10))
	}
	if spec.compact {
		set("cleanup.policy", "compact")
	} else { // or a broker that compacts by default would keep one event of each key
		set("cleanup.policy", "delete")
	}
	return all
}

// ensure returns a topic's layout, and creates the topic if it is missing.
func (s *session) ensure(ctx context.Context, spec topicSpec) (layout, error) {
	l := s.ensureAll(ctx, spec)[spec.name]
	return l, l.err
}

// provide is ensureAll for one who needs every topic.
func (s *session) provide(ctx context.Context, specs ...topicSpec) error {
	layouts := s.ensureAll(ctx, specs...)
	for _, spec := range specs {
		if l := layouts[spec.name]; l.err != nil {
			return spec.blame(l)
		}
	}
	return nil
}

// ensureAll is ensure for any number of topics, in the same few round trips. Each error is in its topic's layout.
func (s *session) ensureAll(ctx context.Context, specs ...topicSpec) map[string]layout {
	layouts := s.find(ctx, specs)
	var toCreate, forbidden []topicSpec
	for _, spec := range specs {
		switch {
		case !layouts[spec.name].missing():
		case spec.partitions == 0 || s.t.cfg.NoCreateTopics:
			forbidden = append(forbidden, spec)
		default:
			toCreate = append(toCreate, spec)
		}
	}
	if forbidden != nil {
		maps.Copy(layouts, s.canvass(ctx, namesOf(forbidden)...)) // one stale broker must not cost an event
	}
	for _, spec := range forbidden {
		switch {
		case !layouts[spec.name].missing():
		case spec.partitions == 0:
			layouts[spec.name] = layout{err: fmt.Errorf("%w: it does not exist", transport.ErrPermanent)}
		default:
			layouts[spec.name] = layout{err: fmt.Errorf("%w: it does not exist, and NoCreateTopics is set; have an administrator create it", transport.ErrPermanent)}
		}
	}
	if toCreate != nil {
		maps.Copy(layouts, s.create(ctx, toCreate))
	}
	return layouts
}

func namesOf(specs []topicSpec) []string {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.name
	}
	return names
}
