package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/exam"
)

var _ exam.Examiner = admin{}

// examination is one visit of the doctor's.
type examination struct {
	cfg     Config
	scratch *Transport
	found   exam.Tally

	keepsTopics bool // some broker has deletion turned off
	began       bool // something may have been made
}

// Examine implements [exam.Examiner].
func (a admin) Examine(managementURL string) (*exam.Exam, error) {
	t := a.t
	if managementURL != "" {
		return nil, errors.New("a management URL is for RabbitMQ only")
	}
	cfg := t.cfg
	// An escaped "_" begins with "__", as all that follows a namespace does, so an ACL for the prefix NS__ covers it.
	cfg.Namespace, cfg.Families, cfg.Existing, cfg.GroupIDs = exam.ScratchName(cfg.Namespace, "_"), nil, nil, nil
	if cfg.NoCreateTopics {
		cfg.Partitions = 0 // New refuses the default that it filled in
	}
	scratch, err := t.sibling(cfg)
	if err != nil {
		return nil, err
	}
	e := &examination{cfg: t.cfg, scratch: scratch}
	return &exam.Exam{
		Namespace: t.cfg.Namespace, ScratchNamespace: cfg.Namespace, Scratch: scratch,
		Login: scratch.Connect, Review: e.review, Explain: e.explain, Remove: e.remove,
	}, nil
}

// sibling returns a transport that shares t's login, so that Credentials is never called twice at once.
func (t *Transport) sibling(cfg Config) (*Transport, error) {
	other, err := New(cfg)
	if err != nil {
		return nil, err
	}
	other.dialer.login = t.dialer.login
	return other, nil
}

// prefix begins the name of each topic and group of the scratch namespace.
func (e *examination) prefix() string { return e.scratch.names.namespace + "__" }

func (e *examination) review(ctx context.Context) []exam.Finding {
	s, err := e.scratch.loop.Connect(ctx)
	if err != nil {
		e.found.Unchecked("the settings", err)
		e.found.Add("", exam.Finding{Check: exam.Scratch, Status: exam.Failed, Detail: err.Error()})
		return e.found.Findings()
	}
	e.reviewBrokers(ctx, s)
	e.reviewTopics(ctx, s)
	if f, barred := e.tryScratch(ctx, s); barred {
		e.found.Add("", f)
	}
	return e.found.Findings()
}

// tryScratch makes one topic and deletes it. A service needs no right to delete, and without it the doctor would
// leave a dozen topics behind. Kafka has no way to ask for that right before there is a topic.
func (e *examination) tryScratch(ctx context.Context, s *session) (f exam.Finding, barred bool) {
	f = exam.Finding{Check: exam.Scratch, Status: exam.Unchecked}
	if e.cfg.NoCreateTopics {
		f.Detail, f.Setting, f.Fix = "the doctor makes no topic either", "NoCreateTopics", "To test the paths, examine a transport without it."
		return f, true
	}
	if e.keepsTopics {
		f.Detail = "the doctor could not delete its topics, so it makes none"
		e.explain(&f, kafkago.TopicDeletionDisabled)
		return f, true
	}
	e.began = true
	canary := e.prefix() + "canary"
	if _, err := s.ensure(ctx, topicSpec{name: canary, partitions: 1}); err != nil {
		f.Status, f.Detail = exam.Failed, aboutTopic(canary, err).Error()
		e.explain(&f, err)
		return f, true
	}
	if err := s.deleteTopics(ctx, []string{canary}); err != nil {
		f.Detail = "the doctor could not delete its first topic, so it makes no more: " + err.Error()
		e.explain(&f, err)
		return f, true
	}
	return f, false
}

func (e *examination) explain(f *exam.Finding, err error) {
	blame := func(setting, fix string) { f.Setting, f.Fix = setting, strings.TrimSpace(f.Fix+" "+fix) }
	switch {
	case f.Check == exam.Login && is[loginError](err):
		blame("SASL", "Check the user, the password or token, and the mechanism.")
	case f.Check == exam.Login:
		blame("listeners", "Check the host and port, and whether that listener wants TLS (kafkas://) or a login.")
	case errors.Is(err, event.ErrDenied):
		family, _, _ := strings.Cut(e.prefix(), "doctor-")
		blame("ACLs", fmt.Sprintf("Allow Create, Describe, Read, Write and Delete on topics, and Read and Delete on groups, with the prefix %q.", family+"doctor-"))
		if f.Check == exam.Scratch && e.found.Passed(exam.Rights) {
			f.Status = exam.Unchecked
		}
	case hasCode(err, kafkago.TopicDeletionDisabled):
		blame("delete.topic.enable", "Turn it on, so that the doctor can delete its topics.")
	case hasCode(err, kafkago.NotEnoughReplicas, kafkago.NotEnoughReplicasAfterAppend):
		blame("min.insync.replicas", "Bring the missing brokers back, or give topics more Replicas than that.")
	case hasCode(err, kafkago.InvalidReplicationFactor):
		blame("Replicas", "Set no more than there are brokers.")
	case hasCode(err, kafkago.PolicyViolation):
		blame("create.topic.policy.class.name", "Set Partitions and Replicas as the policy wants, or have the topics made for you and set NoCreateTopics.")
	case hasCode(err, kafkago.InvalidSessionTimeout):
		blame("group.min.session.timeout.ms or group.max.session.timeout.ms", "Set SessionTimeout between the two.")
	case hasCode(err, kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge):
		blame("message.max.bytes", "Raise it above the largest event.")
	case hasCode(err, kafkago.InvalidTimestamp):
		blame("log.message.timestamp.after.max.ms", "Set this machine's clock, or allow a greater difference.")
	case is[*exam.LostError](err):
		blame("group.initial.rebalance.delay.ms, log.retention.ms or a quota", "Try a longer timeout. If events are still missing, lengthen the retention.")
	}
}
