package amqp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/exam"
	"github.com/holdfast/holdfast/internal/driver/reconnect"
	"github.com/holdfast/holdfast/transport"
)

var _ exam.Examiner = admin{}

// examination is one visit of the doctor's.
type examination struct {
	real    *Transport // only its settings are used
	scratch *Transport
	api     *management // nil without a URL
	found   exam.Tally
	version string // the broker's

	mu       sync.Mutex
	sessions []*session // the scratch transport's
}

// Examine implements [exam.Examiner].
func (a admin) Examine(managementURL string) (_ *exam.Exam, err error) {
	t := a.t
	e := &examination{real: t, api: t.api}
	if managementURL != "" {
		if e.api, err = newManagement(managementURL, t.cfg.TLS); err != nil {
			return nil, err
		}
	}
	// No other namespace can have a dot. With it, the scratch objects' names begin with "NS." as the real ones do.
	namespace := t.cfg.Namespace + exam.ScratchName("", ".")
	cfg := t.cfg
	cfg.Exchanges, cfg.Queues = []Exchange{{Name: namespace, Topics: []string{"#"}}}, nil
	cfg.Topology, cfg.IdleTimeout, cfg.ConnectionName = Declare, 0, "holdfast doctor"
	if e.scratch, err = New(cfg); err != nil {
		return nil, err
	}
	for i := range e.scratch.nodes { // Credentials is never called twice at once
		e.scratch.nodes[i].credentials = t.nodes[i].credentials
	}
	e.scratch.cfg.Namespace = namespace
	e.scratch.loop = reconnect.New(&e.scratch.hub, e.open)
	return &exam.Exam{
		Namespace: t.cfg.Namespace, ScratchNamespace: namespace, Scratch: e.scratch,
		Login: e.login, Review: e.review, Explain: e.explain, Remove: e.remove,
	}, nil
}

// open keeps each session, which knows what it has declared.
func (e *examination) open(ctx context.Context) (*session, error) {
	s, err := e.scratch.open(ctx)
	if err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.sessions = append(e.sessions, s)
	}
	return s, err
}

// connect runs use on a connection that has declared nothing.
func (e *examination) connect(ctx context.Context, use func(*link, node) error) error {
	var failures []error
	for _, n := range e.real.nodes {
		l, err := dial(ctx, n, "holdfast doctor")
		if err == nil {
			defer l.close(ctx)
			return use(l, n)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func (e *examination) login(ctx context.Context) error {
	return e.connect(ctx, func(l *link, _ node) error {
		e.version = text(l.conn.Properties["version"])
		return nil
	})
}

// since reports whether the broker is of this version or a later one.
func (e *examination) since(version ...int) bool {
	has := make([]int, 3)
	_, _ = fmt.Sscanf(e.version, "%d.%d.%d", &has[0], &has[1], &has[2]) // what it cannot read counts as 0
	return slices.Compare(has, version) >= 0
}

func (e *examination) review(ctx context.Context) []exam.Finding {
	var reached node
	if err := e.connect(ctx, func(l *link, n node) error { reached = n; return e.tryRights(ctx, l) }); err != nil {
		e.found.Add("", exam.Finding{Check: exam.Rights, Status: exam.Unchecked, Detail: err.Error()})
	}
	e.noteVersion()
	e.noteChoices(reached)
	unseen := "the node's own consumer_timeout, max_message_size and cluster_queue_limit"
	if e.api == nil || !e.reviewPolicies(ctx, reached) {
		e.probePolicies(ctx)
		unseen = fmt.Sprintf("without the management API: a policy that matches only real groups or exchanges; a max-length over %d, "+
			"a message-ttl or expires over %v, or a delivery-limit over %d; consumer-timeout, alternate-exchange and federation; and %s",
			exam.Burst, exam.Rest, exam.Releases, unseen)
	}
	e.found.Add("", exam.Finding{Status: exam.Unchecked, Detail: unseen})
	return e.found.Findings()
}

func (e *examination) noteVersion() {
	note := func(applies bool, setting, detail string) {
		if applies {
			e.found.Add("RabbitMQ "+e.version, exam.Finding{Status: exam.Note, Setting: setting, Detail: detail})
		}
	}
	note(e.since(4, 3), "consumer_timeout", "at this timeout only the overdue deliveries go back, which would reorder an ordered group; keep AckTimeout at or below it")
	note(e.since(4, 3), "priority", "a quorum queue delivers strictly by priority, and counts an event with none as 4")
	note(e.version == "4.2.6" || e.version == "4.3.0", "permissions", "a passive declare needs the configure right, so without it CheckOnly checks nothing")
}

// noteChoices names the risks that the transport's own settings take.
func (e *examination) noteChoices(n node) {
	if !e.real.cfg.allQuorum() {
		e.found.Add("", exam.Finding{
			Status: exam.Note, Setting: "QueueType", Fix: "On a cluster, use quorum queues.",
			Detail: "a classic queue lives on one node, and while that is down its events are buffered, refused or, on RabbitMQ 3.10, lost",
		})
	}
	if password := n.uri.Password; strings.HasPrefix(password, "eyJ") && strings.Count(password, ".") == 2 { // the form of a JWT
		e.found.Add("", exam.Finding{
			Status: exam.Note, Setting: "Credentials", Fix: "Supply it by Credentials, so that it is renewed.",
			Detail: "the URL's password looks like an OAuth 2 token, and once it expires, events stay buffered",
		})
	}
}

const usualFix = "Give the namespace a policy of its own with a higher priority, and leave it out of an operator policy's pattern."

func (e *examination) explain(f *exam.Finding, err error) {
	blame := func(setting, fix string) { f.Setting, f.Fix = setting, strings.TrimSpace(f.Fix+" "+fix) }
	says := func(words ...string) bool { // the broker has no codes for these
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(err.Error(), w) })
	}
	_, lost := errors.AsType[*exam.LostError](err)
	switch {
	case says("connection limit"):
		blame("max-connections", "Raise the limit of the vhost or the user. A transport takes two connections.")
	case says("queue limit"):
		blame("max-queues or cluster_queue_limit", "Raise the limit, or delete queues. The doctor needs about 30 for a moment.")
	case says("channel_max", "channels opened", "channel limit"):
		blame("max-channels or channel_max", "Raise the limit. The doctor needs about 30 for a moment.")
	case says("blocked publishing"):
		blame("vm_memory_high_watermark or disk_free_limit", "Free memory or disk on the broker, to end its alarm.")
	case f.Check == exam.Login && says("ACCESS_REFUSED", "password"):
		blame("the user's password or token", "Check the URL. For a password that changes or a token that expires, set Credentials.")
	case f.Check == exam.Login && says("NOT_ALLOWED"):
		blame("the vhost", "Check the URL's path, and that the user has permissions in that vhost.")
	case f.Check == exam.Login:
		blame("listeners", "Check the host and port, and whether that listener wants TLS (amqps://).")
	case errors.Is(err, event.ErrDenied) || says("ACCESS_REFUSED"):
		blame("permissions", fmt.Sprintf(`Grant configure, write and read on ^%s(\.|$), and write on ^amq\.default$.`, e.real.cfg.Namespace))
		if f.Check == exam.Scratch && (e.real.cfg.Topology != Declare || e.found.Passed(exam.Rights) && says(e.scratch.cfg.Namespace)) {
			f.Status = exam.Unchecked
		}
	case errors.Is(err, transport.ErrQuota):
		blame("max-length or max-length-bytes", "Raise the limit if the backlog can be longer.")
	case says("dead-lettered it: maxlen"):
		blame("max-length or max-length-bytes", usualFix+" With Queue.RejectWhenFull, a new group's queue refuses what does not fit.")
	case says("dead-lettered it: expired"):
		blame("message-ttl", usualFix)
	case says("dead-lettered it: delivery_limit"):
		blame("delivery-limit", usualFix)
	case lost && f.Check == exam.Redelivery:
		blame("delivery-limit, message-ttl or delayed-retry-type", usualFix)
	case errors.Is(err, exam.ErrEarly):
		blame("message-ttl, or max-length with an overflow of drop-head", usualFix)
	case lost && (f.Check == exam.Retry || f.Check == exam.Delay):
		blame("max-length, expires, dead-letter-routing-key or overflow", usualFix)
	case lost:
		blame("message-ttl or expires", usualFix)
	}
}
