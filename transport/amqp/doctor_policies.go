package amqp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/exam"
)

// policy is a policy or an operator policy, as the management API gives it.
type policy struct {
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Priority   int            `json:"priority"`
	Definition map[string]any `json:"definition"`

	title         string
	match, unless *regexp.Regexp // the second may be nil
}

// resource is a queue, or with no Type an exchange.
type resource struct {
	Name      string         `json:"name"`
	Type      QueueType      `json:"type"`
	Exclusive bool           `json:"exclusive"`
	Arguments map[string]any `json:"arguments"`
}

func (r resource) String() string {
	if r.Type == "" {
		return fmt.Sprintf("exchange %q", r.Name)
	}
	return fmt.Sprintf("queue %q", r.Name)
}

// A policy with a key that a type of queue lacks does not match such a queue at all.
var unsupportedKeys = map[QueueType]*regexp.Regexp{
	Quorum:  regexp.MustCompile(`^(max-priority|queue-mode|queue-master-locator|ha-.*|max-age|stream-max-segment-size-bytes|initial-cluster-size)$`),
	Classic: regexp.MustCompile(`^(delivery-limit|dead-letter-strategy|max-in-memory-.*|target-group-size|max-age|stream-max-segment-size-bytes|initial-cluster-size)$`),
}

// compile reads the pattern. Go's expressions lack look-ahead, so it does the usual one, ^(?!...), by itself.
func (p *policy) compile() (err error) {
	pattern := p.Pattern
	if rest, excludes := strings.CutPrefix(pattern, "^(?!"); excludes {
		for i := range len(rest) {
			if rest[i] != ')' {
				continue
			}
			// The first ")" that leaves a whole expression before it is the one that ends the look-ahead.
			if p.unless, err = regexp.Compile("^(" + rest[:i] + ")"); err == nil {
				pattern = "^" + rest[i+1:]
				break
			}
		}
	}
	p.match, err = regexp.Compile(pattern)
	return err
}

func (p *policy) matches(r resource) bool {
	kinds := []string{"all", "exchanges"}
	if r.Type != "" {
		kinds = []string{"all", "queues", string(r.Type) + "_queues"}
	}
	unsupported := unsupportedKeys[r.Type]
	return slices.Contains(kinds, p.ApplyTo) && p.match.MatchString(r.Name) && (p.unless == nil || !p.unless.MatchString(r.Name)) &&
		(unsupported == nil || !slices.ContainsFunc(slices.Collect(maps.Keys(p.Definition)), unsupported.MatchString))
}

// policyValue is a key's value, and the policy that it is from.
type policyValue struct {
	value any
	from  string
}

// effective merges the first policy of each list that matches r. Of two numbers the lower counts, unless it is
// negative and so no limit. Otherwise the later list wins.
func effective(r resource, lists ...[]policy) map[string]policyValue {
	merged := map[string]policyValue{}
	for _, list := range lists {
		i := slices.IndexFunc(list, func(p policy) bool { return p.matches(r) })
		if i < 0 {
			continue
		}
		for key, value := range list[i].Definition {
			earlier, wasNumber := merged[key].value.(float64)
			if n, _ := value.(float64); !wasNumber || earlier < 0 || 0 <= n && n <= earlier {
				merged[key] = policyValue{value, list[i].title}
			}
		}
	}
	return merged
}

// readPolicies returns a vhost's policies of one kind, those of the highest priority first.
func (e *examination) readPolicies(ctx context.Context, path, kind string) (usable []policy, err error) {
	var all []policy
	err = e.api.get(ctx, path, &all)
	for _, p := range all {
		if p.title = fmt.Sprintf("%s %q", kind, p.Name); p.compile() == nil {
			usable = append(usable, p)
			continue
		}
		e.found.Add(p.title, exam.Finding{
			Status: exam.Unchecked, Fix: "See what it matches with: rabbitmqctl list_queues name policy operator_policy",
			Detail: fmt.Sprintf("the doctor cannot read the pattern %q, and takes it to match nothing; it sets %s", p.Pattern, strings.Join(slices.Sorted(maps.Keys(p.Definition)), ", ")),
		})
	}
	slices.SortStableFunc(usable, func(a, b policy) int { return cmp.Compare(b.Priority, a.Priority) })
	return usable, err
}

// reviewPolicies judges what applies to the real namespace, and reports whether it could.
func (e *examination) reviewPolicies(ctx context.Context, n node) bool {
	defer e.api.client.CloseIdleConnections()
	vhost := url.PathEscape(cmp.Or(n.uri.Vhost, e.real.nodes[0].uri.Vhost))
	var operators []policy
	var queues, exchanges []resource
	policies, err := e.readPolicies(ctx, "policies/"+vhost, "policy")
	if err == nil {
		operators, err = e.readPolicies(ctx, "operator-policies/"+vhost, "operator policy")
	}
	if err == nil {
		err = e.api.get(ctx, "queues/"+vhost+"?disable_stats=true&columns=name,type,exclusive,arguments", &queues)
	}
	if err == nil {
		err = e.api.get(ctx, "exchanges/"+vhost+"?disable_stats=true&columns=name", &exchanges)
	}
	if err != nil {
		e.found.Add("", exam.Finding{
			Status: exam.Failed, Detail: "the policies cannot be read: " + err.Error(),
			Setting: "the management URL", Fix: "Check its address and login. The user needs the tag policymaker, and permissions in the vhost.",
		})
		return false
	}
	existing := slices.DeleteFunc(slices.Concat(queues, exchanges), func(r resource) bool { return !e.isReal(r) })
	for _, r := range slices.Concat(existing, e.futureResources(existing)) {
		e.judge(r, effective(r, policies, operators))
	}
	e.reviewLimits(ctx, "vhost-limits/"+vhost, "the vhost", len(queues))
	e.reviewLimits(ctx, "user-limits/"+url.PathEscape(n.uri.Username), "the user", len(queues))
	e.found.Pass(exam.Settings, "no policy breaks a promise on the namespace's queues and exchanges (%d), or on a new group's", len(existing))
	return true
}

// isReal reports whether the transport may use r, and r is meant to last.
func (e *examination) isReal(r resource) bool {
	cfg := &e.real.cfg
	if rest, ours := strings.CutPrefix(r.Name, cfg.Namespace+"."); ours {
		return !r.Exclusive && !strings.HasPrefix(rest, "doctor-")
	}
	if r.Type == "" {
		return e.takesEvents(r.Name)
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(cfg.Queues)), func(q Queue) bool { return q.Name == r.Name })
}

func (e *examination) takesEvents(exchange string) bool {
	return exchange != "" && slices.ContainsFunc(e.real.cfg.Exchanges, func(x Exchange) bool {
		topic, prefixed := strings.CutPrefix(exchange, x.Name)
		return prefixed && (topic == "" || x.PerTopic && x.carries(topic))
	})
}

// futureResources stand for what the transport will declare, so that a namespace can be judged before its first use.
func (e *examination) futureResources(existing []resource) []resource {
	cfg := &e.real.cfg
	ns := cfg.Namespace + "."
	all := []resource{
		{Name: ns + "group.GROUP", Type: cfg.QueueType}, {Name: ns + "dead.GROUP", Type: cfg.QueueType}, {Name: ns + "retry"},
		{Name: ns + "delay." + string(cfg.QueueType) + ".60000ms", Type: cfg.QueueType, Arguments: map[string]any{"x-message-ttl": 60_000.0}},
		{Name: ns + "later.22", Type: Quorum, Arguments: map[string]any{"x-message-ttl": float64((laterUnit << 22).Milliseconds())}},
	}
	for _, x := range cfg.fixedExchanges() {
		if x.Kind != Default {
			all = append(all, resource{Name: x.Name})
		}
	}
	for group, q := range cfg.Queues {
		all = append(all, resource{Name: cmp.Or(q.Name, ns+"group."+group), Type: q.Type, Arguments: q.args()})
	}
	return slices.DeleteFunc(all, func(r resource) bool {
		return slices.ContainsFunc(existing, func(x resource) bool { return x.String() == r.String() })
	})
}

func (e *examination) reviewLimits(ctx context.Context, path, owner string, queues int) {
	var answer []struct {
		Value map[string]int `json:"value"`
	}
	if err := e.api.get(ctx, path, &answer); err != nil {
		e.found.Unchecked("the limits of "+owner, err)
	}
	needs := map[string]string{
		"max-queues":      fmt.Sprintf("there are %d, and a group takes two, or nine if it is ordered", queues),
		"max-connections": "a transport takes two", "max-channels": "a subscription takes one for each partition, and a transport a few more",
	}
	for _, limits := range answer {
		for _, name := range slices.Sorted(maps.Keys(limits.Value)) {
			if limit := limits.Value[name]; limit >= 0 && needs[name] != "" {
				e.found.Add(owner, exam.Finding{
					Status: exam.Note, Setting: name, Fix: "Keep it above what the services need; beyond it they get an error that names the limit.",
					Detail: fmt.Sprintf("%s is %d; %s", name, limit, needs[name]),
				})
			}
		}
	}
}
