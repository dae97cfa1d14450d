package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/transport"
)

// settingName finds the setting in what the transport's own checks say.
var settingName = regexp.MustCompile(`\b(subjects|retention|discard|sealed|mirror|storage|backoff|[a-z]+_[a-z_.]+)\b`)

// report adds a finding for each of the transport's own remarks about an object.
func (e *examination) report(object string, status exam.Status, remarks findings, format, fix string) {
	for _, remark := range remarks {
		e.found.Add(object, exam.Finding{Status: status, Detail: fmt.Sprintf(format, remark), Setting: settingName.FindString(remark), Fix: fix})
	}
}

// reasons takes a refusal apart.
func reasons(refusal error) findings {
	if refusal == nil {
		return nil
	}
	_, list, _ := strings.Cut(refusal.Error(), errOtherSettings.Error()+": ")
	return strings.Split(list, "; ")
}

func (e *examination) reviewStreams(ctx context.Context, s *session) {
	streams, consumers := 0, 0
	for _, want := range e.real.streams() {
		stream, err := s.findStream(ctx, want.Name)
		switch object := fmt.Sprintf("stream %q", want.Name); {
		case errors.Is(err, natsgo.ErrPermissionViolation):
			e.found.Add(object, exam.Finding{Check: exam.Rights, Status: exam.Failed, Detail: err.Error(), Setting: "permissions", Fix: "Allow it."})
		case errors.Is(err, jetstream.ErrStreamNotFound):
			e.found.Add(object, exam.Finding{Status: exam.Unchecked, Detail: "it does not exist yet"})
		case err != nil:
			e.found.Unchecked(object, err)
		default:
			streams++
			e.judgeStream(object, stream.CachedInfo(), want)
			if want.Name == e.real.names.events() {
				consumers = e.reviewConsumers(ctx, s, stream)
			}
		}
	}
	e.reviewLater(ctx, s)
	if e.inUse = streams == len(e.real.streams()); e.inUse {
		e.found.Pass(exam.Settings, "no setting of the namespace's streams or consumers (%d) breaks a promise", consumers)
	}
}

// reviewLater says nothing of a stream that is missing or denied, since only delayed events need it.
func (e *examination) reviewLater(ctx context.Context, s *session) {
	want := e.real.laterStream()
	stream, err := s.findStream(ctx, want.Name)
	switch object := fmt.Sprintf("stream %q", want.Name); {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, natsgo.ErrPermissionViolation):
	case err != nil:
		e.found.Unchecked(object, err)
	default:
		e.judgeStream(object, stream.CachedInfo(), want)
	}
}

// reviewJoined tells the rules by which the owners of the joined streams delete events that a group may still want.
func (e *examination) reviewJoined(ctx context.Context, s *session) {
	for _, name := range e.real.cfg.Streams {
		stream, err := s.findStream(ctx, name)
		switch object := fmt.Sprintf("stream %q", name); {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			e.found.Add(object, exam.Finding{Status: exam.Failed, Detail: "it does not exist", Setting: "Streams", Fix: "Correct the name."})
		case err != nil:
			e.found.Unchecked(object, err)
		default:
			got := stream.CachedInfo().Config
			losses := e.real.names.losses(got)
			losses.add(got.Discard == jetstream.DiscardOld && max(got.MaxMsgs, got.MaxBytes) > 0, "discard is old, so its limits delete events, handled or not")
			losses.add(got.MaxMsgsPerSubject > 0 && !got.DiscardNewPerSubject, "max_msgs_per_subject keeps only the last %d of a topic", got.MaxMsgsPerSubject)
			e.report(object, exam.Note, losses, "%s", "")
		}
	}
}

func (e *examination) judgeStream(object string, info *jetstream.StreamInfo, want jetstream.StreamConfig) {
	got, n := info.Config, e.real.names
	const fix = "Change it with: nats stream edit. What cannot be edited needs a new stream."
	refusal := "%s; a service does not start with that"
	if want.Name == n.later() {
		refusal = "%s; delayed events are refused"
	}
	e.report(object, exam.Failed, reasons(n.checkStream(got, want)), refusal, fix)
	losses := slices.Concat(n.losses(got), e.real.hindrances(got))
	if after := got.ConsumerLimits.InactiveThreshold; want.Name != n.events() {
		losses.add(after > 0 && (after < time.Minute || after <= e.real.cfg.AckTimeout),
			"consumer_limits.inactive_threshold is %v, and Holdfast's own consumers need a minute, and more than AckTimeout", after)
	}
	e.report(object, exam.Failed, losses, "%s", fix)

	var limits findings
	limits.add(got.MaxMsgs > 0, "max_msgs is %d, and it holds %d", got.MaxMsgs, info.State.Msgs)
	limits.add(got.MaxBytes > 0, "max_bytes is %d, and it holds %d", got.MaxBytes, info.State.Bytes)
	limits.add(got.MaxMsgSize > 0, "max_msg_size is %d", got.MaxMsgSize)
	limits.add(got.MaxConsumers > 0, "max_consumers is %d, and it has %d", got.MaxConsumers, info.State.Consumers)
	e.report(object, exam.Note, limits, "%s", "")
	if pending := got.ConsumerLimits.MaxAckPending; pending > 0 {
		e.report(object, exam.Note, findings{fmt.Sprint("consumer_limits.max_ack_pending is ", pending)}, "%s; Holdfast's consumers ask for no limit", "")
	}
}

// reviewConsumers judges them as they come, and returns their number.
func (e *examination) reviewConsumers(ctx context.Context, s *session, stream jetstream.Stream) int {
	count, err := ask(ctx, s, "CONSUMER.LIST."+e.real.names.events(), func(asking context.Context) (count int, err error) {
		list := stream.ListConsumers(asking)
		for info := range list.Info() {
			if !strings.HasPrefix(info.Name, "@") { // an ephemeral subscription's
				count++
				e.judgeConsumer(info)
			}
			progress.Note(ctx)
		}
		return count, list.Err()
	})
	if err != nil {
		e.found.Unchecked("the consumers", err)
	}
	return count
}

func (e *examination) judgeConsumer(info *jetstream.ConsumerInfo) {
	object, c := fmt.Sprintf("consumer %q", info.Name), info.Config
	partitions := partitionCount(c)
	g := &group{name: info.Name, partitions: partitions, source: c.Metadata[streamKey], sub: transport.Subscription{Ordered: partitions > 0}}
	if plan := planOf(info); plan != nil {
		e.found.Add(object, exam.Finding{Status: exam.Failed, Detail: plan.unfinished().Error(), Fix: "Run the same reshape again."})
		return
	}
	refused := reasons(g.check(c))
	refused.add(c.DeliverSubject != "", "deliver_subject must be unset, because a group pulls")
	if len(patternsOf(info)) == 0 { // it may be another client's
		e.report(object, exam.Note, refused, "%s; no member has joined it, and none could", "")
	} else {
		e.report(object, exam.Failed, refused, "%s; Subscribe is refused", "Change it with: nats consumer edit. What cannot be edited needs a new group.")
	}
	e.report(object, exam.Note, g.override(&c), "it has %s, which a member removes when it joins", "")

	var limits findings
	limits.add(info.Paused, "pause_until holds it for another %v", info.PauseRemaining.Round(time.Second))
	limits.add(c.MaxWaiting > 0 && c.MaxWaiting < 512, "max_waiting is %d, so no more members than that get events", c.MaxWaiting)
	e.report(object, exam.Note, limits, "%s", "")
}

// reviewAccount notes the account's limits, and returns how many more streams it may have.
func (e *examination) reviewAccount(ctx context.Context, s *session) (spareStreams int) {
	if payload := s.conn.MaxPayload(); payload < int64(e.real.cfg.MaxBodyBytes) {
		e.report("the server", exam.Note, findings{fmt.Sprint("max_payload is ", payload)}, "%s, so larger events are refused", "Raise it, or lower MaxBodyBytes.")
	}
	account, err := ask(ctx, s, "INFO", s.js.AccountInfo)
	if err != nil {
		e.found.Unchecked("the account's limits", err)
		return math.MaxInt
	}
	tier, tiered := account.Tiers[fmt.Sprint("R", max(e.real.cfg.Replicas, 1))]
	if !tiered && len(account.Tiers) > 0 {
		e.found.Add("the account", exam.Finding{
			Status: exam.Failed, Setting: "Replicas", Fix: "Set Replicas to one of them.",
			Detail: "it has limits only for " + strings.Join(slices.Sorted(maps.Keys(account.Tiers)), ", "),
		})
	}
	needed := e.scratch.cfg.MaxStreamBytes // for delayed events
	for _, stream := range e.scratch.streams() {
		needed += stream.MaxBytes
	}
	if !tiered { // a tier's limit is for each replica
		tier, needed = account.Tier, needed*int64(max(e.real.cfg.Replicas, 1))
	}
	var noted findings
	limits := tier.Limits
	e.reserved = limits.MaxStore > 0 && int64(tier.ReservedStore)+needed > limits.MaxStore
	noted.add(limits.MaxStore > 0, "max_file is %d bytes, of which %d are used and %d reserved; when it is full, publishing fails with ErrQuota and groups continue",
		limits.MaxStore, tier.Store, tier.ReservedStore)
	noted.add(limits.MaxStreams > 0, "max_streams is %d, and it has %d", limits.MaxStreams, tier.Streams)
	noted.add(limits.MaxConsumers > 0, "max_consumers is %d, and it has %d", limits.MaxConsumers, tier.Consumers)
	noted.add(limits.MaxAckPending > 0, "max_ack_pending is %d; Holdfast's consumers ask for no limit", limits.MaxAckPending)
	noted.add(limits.MaxBytesRequired, "max_bytes_required is set, so a new stream with no limit in the Config gets a share of the free room")
	noted.add(limits.StoreMaxStreamBytes > 0, "disk_max_stream_bytes is %d", limits.StoreMaxStreamBytes)
	e.report("the account", exam.Note, noted, "%s", "")
	if limits.MaxStreams <= 0 {
		return math.MaxInt
	}
	return limits.MaxStreams - tier.Streams
}
