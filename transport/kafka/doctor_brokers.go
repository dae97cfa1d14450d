package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"github.com/holdfast/holdfast/internal/core/exam"
)

// settings are a broker's or a topic's, for the doctor to judge.
type settings struct {
	object string
	values map[string]string
	found  *exam.Tally
}

// readSettings returns the settings of the brokers or topics that it may read, and the first refusal.
func (s *session) readSettings(ctx context.Context, addr string, kind kafkago.ResourceType, names ...string) (map[string]map[string]string, error) {
	request := &describeconfigs.Request{}
	for _, name := range names {
		request.Resources = append(request.Resources, describeconfigs.RequestResource{ResourceType: int8(kind), ResourceName: name})
	}
	answer, err := call[*describeconfigs.Response](ctx, s, addr, request)
	if err != nil {
		return nil, err
	}
	all := map[string]map[string]string{}
	for _, r := range answer.Resources {
		if r.ErrorCode != 0 {
			err = cmp.Or(err, refusal(r.ErrorCode, ""))
			continue
		}
		all[r.ResourceName] = map[string]string{}
		for _, entry := range r.ConfigEntries {
			all[r.ResourceName][entry.ConfigName] = entry.ConfigValue
		}
	}
	return all, err
}

// number returns a setting's value. One that is unset or negative is no limit, and so the largest.
func (c settings) number(name string) int64 {
	if n, err := strconv.ParseInt(c.values[name], 10, 64); err == nil && n >= 0 {
		return n
	}
	return math.MaxInt64
}

// flag reports a setting if it is bad.
func (c settings) flag(bad bool, status exam.Status, name, harm, fix string) {
	if bad {
		c.found.Add(c.object, exam.Finding{Status: status, Detail: fmt.Sprintf("%s is %s, so %s", name, c.values[name], harm), Setting: name, Fix: fix})
	}
}

func failedIf(bad bool) exam.Status {
	if bad {
		return exam.Failed
	}
	return exam.Note
}

// judgeEvents is for the settings that a topic of events takes from the broker, under the names that they have there.
func (c settings) judgeEvents(maxBody int, retention string, unit time.Duration, retentionBytes, maxBytes string) {
	kept := c.number(retention)
	c.flag(kept < int64(retryKeep/unit), failedIf(kept < int64(time.Hour/unit)), retention,
		"events are deleted after that, whether or not they were read", "Keep it above the longest time that a group may be stopped or behind.")
	c.flag(c.number(retentionBytes) < math.MaxInt64, exam.Note, retentionBytes,
		"a partition's oldest events are deleted at that size, whether or not they were read", "Keep it above the largest backlog, or set it to -1.")
	c.flag(c.number(maxBytes) < int64(maxBody), exam.Note, maxBytes,
		"larger events are refused, though MaxBodyBytes allows them", "Raise it, or lower MaxBodyBytes.")
}

// judgeLog is for what brokers and all kinds of topic have in common. A broker's names for timestamps have a prefix.
func (c settings) judgeLog(replicas, inSync int, prefix string) {
	least := c.number("min.insync.replicas")
	c.flag(least < math.MaxInt64 && least > int64(inSync), exam.Failed, "min.insync.replicas",
		fmt.Sprintf("a write may be refused with only %d in sync", inSync), "Bring the missing replicas back, add replicas, or lower it.")
	c.flag(least == 1 && replicas > 1, exam.Note, "min.insync.replicas",
		"one replica may confirm an event alone, and take it along if it is lost", "Set it to 2, with 3 replicas.")
	c.flag(c.values["unclean.leader.election.enable"] == "true", exam.Failed, "unclean.leader.election.enable",
		"a new leader may lack confirmed events", "Turn it off.")
	for _, which := range []string{"after", "before", "difference"} {
		name := prefix + "message.timestamp." + which + ".max.ms"
		c.flag(c.number(name) < time.Hour.Milliseconds(), exam.Note, name,
			"a publisher whose clock is off by more is refused", "Keep the clocks in step, or raise it.")
	}
}

func (e *examination) reviewBrokers(ctx context.Context, s *session) {
	v, err := s.look(ctx, s.contactAddr(), []string{})
	for _, id := range slices.Sorted(maps.Keys(v.brokers)) {
		name := strconv.Itoa(int(id))
		read, refused := s.readSettings(ctx, v.brokers[id], kafkago.ResourceTypeBroker, name)
		if err = cmp.Or(err, refused); read[name] != nil {
			e.judgeBroker(settings{"broker " + name, read[name], &e.found}, len(v.brokers))
		}
	}
	if err != nil {
		e.found.Unchecked("the brokers' settings, which need DescribeConfigs on the cluster", err)
	}
}

func (e *examination) judgeBroker(c settings, brokers int) {
	e.keepsTopics = e.keepsTopics || c.values["delete.topic.enable"] == "false"
	retention, unit := "log.retention.hours", time.Hour
	if c.values["log.retention.ms"] != "" {
		retention, unit = "log.retention.ms", time.Millisecond
	} else if c.values["log.retention.minutes"] != "" {
		retention, unit = "log.retention.minutes", time.Minute
	}
	c.judgeEvents(min(e.cfg.MaxBodyBytes, defaultMaxBody), retention, unit, "log.retention.bytes", "message.max.bytes")
	replicas := cmp.Or(e.cfg.Replicas, min(brokers, defaultReplicas))
	c.judgeLog(replicas, replicas, "log.")

	c.flag(strings.Contains(c.values["log.cleanup.policy"], "compact"), exam.Note, "log.cleanup.policy",
		"a topic that Holdfast did not make keeps only the last event of each key", "Give such topics a cleanup.policy of delete. Holdfast's own have it.")
	c.flag(c.values["auto.create.topics.enable"] == "true", exam.Note, "auto.create.topics.enable",
		"another client can make one of Holdfast's topics with the broker's defaults", "Turn it off, or start Holdfast's services first.")
	c.flag(c.number("offsets.retention.minutes") < int64(retryKeep/time.Minute), exam.Note, "offsets.retention.minutes",
		"a group that has no member for longer reads again all that is kept", "Keep it above the longest stop.")
	c.flag(c.number("offsets.topic.replication.factor") == 1 && brokers > 1, exam.Note, "offsets.topic.replication.factor",
		"groups stop while one broker is down", "Give __consumer_offsets 3 replicas.")
	c.flag(c.number("group.max.size") < math.MaxInt32, exam.Note, "group.max.size",
		"no more members than that can join a group", "Keep it above the number of replicas, during a rollout too.")

	// By default a session is of 10 seconds, or 15 for an ordered group.
	shortest, longest := cmp.Or(e.cfg.SessionTimeout, 10*time.Second), cmp.Or(e.cfg.SessionTimeout, 15*time.Second)
	const harm, fix = "Subscribe is refused", "Set SessionTimeout within the broker's bounds."
	least := c.number("group.min.session.timeout.ms")
	c.flag(least < math.MaxInt64 && least > shortest.Milliseconds(), exam.Failed, "group.min.session.timeout.ms", harm, fix)
	c.flag(c.number("group.max.session.timeout.ms") < longest.Milliseconds(), exam.Failed, "group.max.session.timeout.ms", harm, fix)
}
