package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/core/progress"
)

const (
	maxReviewed   = 10_000 // topics
	reviewedAtOne = 100
)

// reviewTopics judges the real namespace's topics, and the account's rights on them.
func (e *examination) reviewTopics(ctx context.Context, s *session) {
	n := newNames(e.cfg)
	topics, err := e.realTopics(ctx, s, n)
	if err != nil {
		e.found.Unchecked("some of the namespace's topics", err)
	}
	var judged, allowed int
	for some := range slices.Chunk(topics, reviewedAtOne) {
		described, err := call[*metadata.Response](ctx, s, s.contactAddr(), &metadata.Request{TopicNames: some, IncludeTopicAuthorizedOperations: true})
		if err != nil {
			e.found.Unchecked("some of the namespace's topics", err)
			break
		}
		read, err := s.readSettings(ctx, s.contactAddr(), kafkago.ResourceTypeTopic, some...)
		if err != nil {
			e.found.Unchecked("the settings of some topics, which need DescribeConfigs on them", err)
		}
		for _, topic := range described.Topics {
			if topic.TopicAuthorizedOperations > 0 { // a broker before 2.3 does not tell
				allowed++
				e.judgeRights(topic)
			}
			if values := read[topic.Name]; values != nil {
				judged++
				e.judgeTopic(n, topic, settings{fmt.Sprintf("topic %q", topic.Name), values, &e.found})
			}
		}
		progress.Note(ctx)
	}
	if allowed > 0 {
		e.found.Pass(exam.Rights, "the account can read and write the namespace's topics (%d)", allowed)
	} else {
		e.found.Add("", exam.Finding{Check: exam.Rights, Status: exam.Unchecked, Detail: "the broker shows none on a topic of the namespace; there may be no such topic yet"})
	}
	if judged > 0 {
		e.found.Pass(exam.Settings, "no setting of the namespace's topics (%d) breaks a promise", judged)
	}
	unseen := "quotas, and the rights on real groups"
	if n.prefix == "" {
		unseen = "topics that no group has subscribed to, " + unseen
	}
	e.found.Add("", exam.Finding{Status: exam.Unchecked, Detail: unseen})
}

// realTopics lists the namespace's topics. In the default namespace those of events have no prefix, and only the
// groups' patterns tell them from other systems'.
func (e *examination) realTopics(ctx context.Context, s *session, n names) (topics []string, err error) {
	v, err := s.look(ctx, s.contactAddr(), nil)
	patterns := map[string]bool{}
	if _, exists := v.layouts[n.bindings()]; exists && n.prefix == "" {
		err = s.scan(ctx, n.bindings(), func(r record) {
			if _, pattern, bound := strings.Cut(string(r.key), " "); bound && len(r.value) > 0 && len(patterns) < maxReviewed {
				patterns[pattern] = true
			}
		})
	}
	bound := slices.Collect(maps.Keys(patterns))
	for _, name := range slices.Sorted(maps.Keys(v.layouts)) {
		_, _, isCopies := n.copies(name)
		if isCopies || name == n.bindings() || n.prefix != "" && strings.HasPrefix(name, n.prefix) || n.familiesIn(name) != nil ||
			slices.ContainsFunc(bound, func(pattern string) bool { return n.holds(name, pattern) }) {
			topics = append(topics, name)
		}
	}
	if len(topics) > maxReviewed {
		return topics[:maxReviewed], errors.New("the doctor reads only the first 10,000")
	}
	return topics, err
}

// copies reports whether a topic holds retries, replays or dead letters. If so, a copy must last for delay, and
// Holdfast would keep it for kept.
func (n names) copies(topic string) (delay, kept time.Duration, ok bool) {
	rest, ours := strings.CutPrefix(topic, n.namespace+"__")
	kind, rest, _ := strings.Cut(rest, ".")
	tier, _, _ := strings.Cut(rest, ".")
	switch kind {
	case "retry":
		delay, _ = time.ParseDuration(tier)
		return delay, delay + retryKeep, ours
	case "replay":
		return 0, replayKeep, ours
	}
	return 0, math.MaxInt64, ours && kind == "dead"
}

func (e *examination) judgeRights(topic metadata.ResponseTopic) {
	for _, operation := range []kafkago.ACLOperationType{kafkago.ACLOperationTypeRead, kafkago.ACLOperationTypeWrite} {
		if topic.TopicAuthorizedOperations>>operation&1 == 0 {
			e.found.Add(fmt.Sprintf("topic %q", topic.Name), exam.Finding{
				Check: exam.Rights, Status: exam.Failed, Detail: fmt.Sprintf("the account lacks the right to %v", operation),
				Setting: "ACLs", Fix: "Allow Describe, Read, Write and Create on the namespace's topics.",
			})
		}
	}
}

func (e *examination) judgeTopic(n names, topic metadata.ResponseTopic, c settings) {
	replicas, inSync := math.MaxInt, math.MaxInt
	for _, p := range topic.Partitions {
		replicas, inSync = min(replicas, len(p.ReplicaNodes)), min(inSync, len(p.IsrNodes))
	}
	c.judgeLog(replicas, inSync, "")

	policy := c.values["cleanup.policy"]
	if topic.Name == n.bindings() {
		c.flag(strings.Contains(policy, "delete") && min(c.number("retention.ms"), c.number("retention.bytes")) < math.MaxInt64, exam.Failed,
			"cleanup.policy", "a stopped group is forgotten, and may read old events", "Set it to compact.")
		return
	}
	c.flag(strings.Contains(policy, "compact"), exam.Failed, "cleanup.policy",
		"only the last record of each key is kept, and one with no key is refused", "Set it to delete.")
	delay, kept, isCopies := n.copies(topic.Name)
	if !isCopies {
		c.judgeEvents(e.cfg.MaxBodyBytes, "retention.ms", time.Millisecond, "retention.bytes", "max.message.bytes")
		return
	}
	const harm = "retries, replays or dead letters are deleted unread"
	age := c.number("retention.ms")
	c.flag(age < kept.Milliseconds(), failedIf(age < (delay+24*time.Hour).Milliseconds()), "retention.ms",
		harm+" after that", "Keep dead letters for ever (-1), replays for 30 days, and retries for their delay and 7 days.")
	c.flag(c.number("retention.bytes") < math.MaxInt64, exam.Failed, "retention.bytes", harm+" at that size", "Set it to -1.")
	size := c.number("max.message.bytes")
	c.flag(size < int64(e.cfg.MaxBodyBytes+headerRoom), failedIf(size < int64(e.cfg.MaxBodyBytes)), "max.message.bytes",
		"the copy of a large event may be refused, and its delivery stay unsettled", "Set it well above that of the events' topics; Holdfast sets 8 MiB.")
}
