package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
)

// A topic with "_" in its name is made under an escaped name. If another program has made it under its real name, that
// one is used instead, and is never created. If both exist, events go to the escaped one, as those of the first release
// do, and groups read both.

var (
	internalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

	// ownForm matches what Holdfast makes in any namespace.
	ownForm = regexp.MustCompile(`__(topic|dead|replay|retry\.[0-9]+ms)\.|__(groups|rates|hold|canary)$`)
)

// isLegal reports whether Kafka allows a topic of that name.
func isLegal(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxName && !strings.ContainsFunc(name, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-'
	})
}

// realName returns the unescaped name of a topic that is in no family. It is "" if that is the escaped name too, is
// illegal, or could be a name for something else.
func (n names) realName(topic string) string {
	if !strings.Contains(topic, "_") {
		return ""
	}
	name := n.prefix + topic
	if !isLegal(name) || n.familiesIn(name) != nil {
		return ""
	}
	if strings.Contains(topic, "__") {
		if _, escaped := n.plainTopic(name); escaped || ownForm.MatchString(topic) || slices.Contains(internalTopics, name) {
			return ""
		}
	}
	return name
}

// realTopic returns the topic whose real name a Kafka topic has.
func (n names) realTopic(name string) (string, bool) {
	topic, ok := strings.CutPrefix(name, n.prefix)
	return topic, ok && isTopic(topic) && n.realName(topic) == name
}

// topicIn returns the topic of the events in a Kafka topic that is no family's.
func (n names) topicIn(name string) string {
	topic, real := n.realTopic(name)
	if !real {
		topic, _ = n.plainTopic(name)
	}
	return topic
}

// absent reports whether the account has no such topic. One that it may not describe is not there for it.
func (l layout) absent() bool { return l.missing() || errors.Is(l.err, event.ErrDenied) }

// present reports whether a broker knows the topic, with or without leaders.
func (l layout) present() bool { return l.source != "" && !l.absent() }

// find is layoutsOf for topics that may exist under their real names. The layout of one that is to be used under that
// name has it as its alias.
func (s *session) find(ctx context.Context, specs []topicSpec) map[string]layout {
	found := s.findReal(ctx, specs)
	if len(found) == 0 {
		return s.layoutsOf(ctx, namesOf(specs))
	}
	maps.Copy(found, s.layoutsOf(ctx, slices.DeleteFunc(namesOf(specs), func(name string) bool { _, ok := found[name]; return ok })))
	return found
}

// findReal returns, by their escaped names, the layouts of those topics that exist only under their real names. It
// gives an error for one that may.
func (s *session) findReal(ctx context.Context, specs []topicSpec) (found map[string]layout) {
	take := func(spec topicSpec, l layout) {
		if l.alias = spec.real; found == nil {
			found = map[string]layout{}
		}
		found[spec.name] = l
	}
	var unknown []topicSpec
	var asked, missing []string
	var spared map[string]layout
	ask := func(name, twin string) {
		if l, denied := s.denials.standing(name); !denied || s.known(twin).leaders == nil {
			asked = append(asked, name)
		} else if spared == nil {
			spared = map[string]layout{name: l}
		} else {
			spared[name] = l
		}
	}
	for _, spec := range specs {
		if spec.real == "" || s.known(spec.name).fresh() {
			continue
		}
		if l := s.known(spec.real); l.fresh() && time.Since(s.lastAbsent(spec.name)) < layoutExpiry {
			take(spec, l)
		} else {
			unknown = append(unknown, spec)
			ask(spec.name, spec.real)
			ask(spec.real, spec.name)
		}
	}
	if unknown == nil {
		return found
	}
	layouts := s.layoutsOf(ctx, asked)
	maps.Copy(layouts, spared)
	for _, spec := range unknown {
		switch escaped, real := layouts[spec.name], layouts[spec.real]; {
		case escaped.absent() && real.missing():
			missing = append(missing, spec.real)
		case escaped.missing() && real.present() && s.lastAbsent(spec.name).IsZero():
			missing = append(missing, spec.name)
		}
	}
	if missing != nil {
		maps.Copy(layouts, s.canvass(ctx, missing...)) // one stale broker must neither cause a twin nor hide one
	}
	for _, spec := range unknown {
		escaped, real := layouts[spec.name], layouts[spec.real]
		s.noteAbsence(spec.name, escaped.absent() && real.present())
		switch {
		case escaped.present() && real.present():
			s.t.reportTwins(spec.real, spec.name)
		case !escaped.present() && !real.absent():
			real.err = cmp.Or(real.err, unanswered(escaped))
			take(spec, real)
		}
	}
	return found
}

// lastAbsent returns when the cluster last said that an escaped name does not exist, or the zero time. That its layout is
// not in memory, or is in doubt, says no such thing, and must not move a key's events to the real name.
func (s *session) lastAbsent(escaped string) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.layouts[escaped].leaders != nil {
		return time.Time{}
	}
	return s.absences[escaped]
}

func (s *session) noteAbsence(escaped string, absent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.absences, escaped); !absent {
		return
	}
	if s.absences == nil || len(s.absences) >= maxLayouts {
		s.absences = map[string]time.Time{}
	}
	s.absences[escaped] = time.Now()
}

func unanswered(l layout) error {
	if l.absent() {
		return nil
	}
	return l.err
}

// reportTwins tells the observer once for each topic.
func (t *Transport) reportTwins(real, escaped string) {
	t.complaints.once(fmt.Errorf("the Kafka topics %q and %q both exist: events are published to the second, and groups read both, "+
		"in no order between them; once groups have read the second and nothing of the first release is left, delete it", real, escaped))
}

// namesToSurvey leaves out of c's names each that the account is denied, if c reads that topic under its other name.
func (c *consumer) namesToSurvey(s *session) []string {
	spared, read := map[string]bool{}, *c.topics.Load()
	for name, twin := range c.twins {
		spared[name] = read[name] == 0 && read[twin] > 0 && s.denials.stands(name)
	}
	return slices.DeleteFunc(slices.Clone(c.named), func(name string) bool { return spared[name] })
}

// noticeTwins reports those of a consumer's topics that exist under both names.
func (c *consumer) noticeTwins(topics map[string]int32) {
	for name := range topics {
		if topic, ok := c.t.names.realTopic(name); ok {
			if escaped := c.t.names.prefix + escape(topic); topics[escaped] > 0 {
				c.t.reportTwins(name, escaped)
			}
		}
	}
}
