package amqp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/exam"
)

// ruling is what a policy's key does to a queue or an exchange. The zero ruling is that it does nothing.
type ruling struct {
	status      exam.Status
	effect, fix string
}

func harmful(effect, fix string) ruling { return ruling{exam.Failed, effect, fix} }
func copedWith(effect string) ruling    { return ruling{status: exam.Note, effect: effect} }

func (r ruling) finding(key, what string) exam.Finding {
	return exam.Finding{Status: r.status, Setting: key, Detail: what + "; " + r.effect, Fix: r.fix}
}

var (
	replacedKey    = copedWith("retries and delayed events arrive in spite of it, though not those of the first release")
	rejectsPublish = copedWith("Holdfast works with it, though the first release's delayed events stop")
	dropsHead      = harmful("retries and delayed events move on without a confirm, and a full queue drops its oldest", "Set it to reject-publish.")

	harmlessKeys = regexp.MustCompile(`^(queue-(mode|version|leader-locator|master-locator)|max-in-memory-.*|ha-.*|target-group-size|max-age|stream-.*|` +
		`initial-cluster-size|consumer-disconnected-timeout|delayed-retry-(min|max))$`)

	// These drop what they get on purpose.
	lossyQueues = regexp.MustCompile(`^\.(orphans|later\.due|later\.sink)$`)
)

func (e *examination) judge(r resource, keys map[string]policyValue) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		var verdict ruling
		switch {
		case strings.HasPrefix(key, "federation-upstream"):
			if strings.HasPrefix(r.Name, e.real.cfg.Namespace+".") {
				verdict = harmful("an upstream with the same namespace sends its retries, delayed events and queued events here too",
					"Federate only the exchanges that events are published to.")
			}
		case r.Type == "" && key == "alternate-exchange":
			verdict = e.ruleOnAlternate(r)
		case r.Type != "" && !lossyQueues.MatchString(strings.TrimPrefix(r.Name, e.real.cfg.Namespace)):
			verdict = e.ruleOnQueue(r, key, keys)
		}
		if verdict != (ruling{}) {
			value, _ := json.Marshal(keys[key].value) // it came as JSON
			e.found.Add(r.String(), verdict.finding(key, fmt.Sprintf("the %s sets %s to %.200s", keys[key].from, key, value)))
		}
	}
}

func (e *examination) ruleOnAlternate(r resource) ruling {
	if !e.takesEvents(r.Name) {
		return copedWith("Holdfast's own arguments and bindings win")
	}
	found := harmful("an event with no subscriber counts as routed, so RequireRoute accepts it and a request waits for its deadline",
		"Apply the policy to queues only, or leave this exchange out.")
	if !e.real.cfg.RequireRoute {
		found.status = exam.Note
	}
	return found
}

func (e *examination) ruleOnQueue(q resource, key string, keys map[string]policyValue) ruling {
	value := keys[key].value
	n, _ := value.(float64)
	if own, set := q.Arguments["x-"+key].(float64); set && 0 <= own && own <= n {
		return ruling{} // the lower counts
	}
	switch key {
	case "dead-letter-exchange", "dead-letter-strategy":
		return copedWith("each queue that passes messages on has its own argument, which wins")
	case "dead-letter-routing-key":
		return replacedKey
	case "overflow":
		if value == "reject-publish" {
			return rejectsPublish
		} else if q.Type == Quorum {
			return dropsHead
		}
	case "max-length", "max-length-bytes":
		if rejects(q, keys["overflow"].value) {
			return ruling{exam.Note, "a publish that does not fit fails with ErrQuota, and a retry or delayed event that finds no room comes minutes late", "Set Queue.RejectWhenFull for a group that can fill up, so that its retries wait for room."}
		}
		return harmful("a publish is confirmed and the oldest event is dropped; the oldest dead letters are deleted, and retries come early",
			usualFix+" An overflow of reject-publish fixes it too, as Queue.RejectWhenFull does for a new group's queue.")
	case "message-ttl":
		return harmful("waiting events are dead-lettered, dead letters are deleted, and longer retries and delays end early", usualFix)
	case "expires":
		return harmful("a queue with no consumer is deleted with all that it holds", usualFix)
	case "delivery-limit":
		if n < math.MaxInt32 && (n >= 0 || !e.since(4)) {
			return harmful("lost connections dead-letter healthy events, and listings delete dead letters", usualFix)
		}
	case "consumer-timeout":
		if limit := e.real.cfg.AckTimeout; n < float64(limit.Milliseconds()) {
			return harmful(fmt.Sprintf("that is below the AckTimeout of %v, so deliveries are taken from running handlers", limit), "Set AckTimeout to it.")
		}
	case "delayed-retry-type":
		if value != "disabled" {
			return harmful("returned events are hidden for a while, so later ones pass them and a replay can miss dead letters", usualFix)
		}
	default:
		if key != "alternate-exchange" && !harmlessKeys.MatchString(key) {
			return ruling{status: exam.Unchecked, effect: "the doctor does not know what that does"}
		}
	}
	return ruling{}
}

// rejects reports whether a full queue refuses a publish. On a quorum queue a policy's overflow wins over the
// argument, which Holdfast sets to reject-publish; on a classic one the argument wins.
func rejects(q resource, overflow any) bool {
	if q.Type == Quorum {
		return cmp.Or(overflow, q.Arguments["x-overflow"], "reject-publish") == "reject-publish"
	}
	rule, _ := cmp.Or(q.Arguments["x-overflow"], overflow).(string)
	return strings.HasPrefix(rule, "reject-publish")
}
