package amqp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/transport"
)

// groups lists a namespace's groups by their dead letters' queues.
func (m *management) groups(ctx context.Context, s *session) (names []string, err error) {
	defer m.client.CloseIdleConnections()
	var queues []resource
	err = m.get(ctx, "queues/"+url.PathEscape(s.node.uri.Vhost)+"?disable_stats=true&columns=name", &queues)
	for _, q := range queues {
		if name, ok := strings.CutPrefix(q.Name, s.t.cfg.Namespace+".dead."); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// complete adds to a's record what the broker has and no member has recorded.
func (m *management) complete(ctx context.Context, a *anatomy) error {
	defer m.client.CloseIdleConnections()
	vhost := url.PathEscape(a.session.node.uri.Vhost)
	if a.record.Queue == nil {
		if err := m.completeQueue(ctx, a, vhost); err != nil {
			return err
		}
	}
	entry := a.entry(nil)
	path := "queues/" + vhost + "/" + url.PathEscape(entry.name) + "/bindings"
	if entry.kind == exchangeObject {
		path = "exchanges/" + vhost + "/" + url.PathEscape(entry.name) + "/bindings/destination"
	}
	var bindings []struct {
		Source    string         `json:"source"`
		Key       string         `json:"routing_key"`
		Arguments map[string]any `json:"arguments"`
	}
	if err := m.get(ctx, path, &bindings); err != nil {
		return err
	}
	known := a.record.routes()
	for _, b := range bindings {
		r := route{Exchange: b.Source, Key: b.Key, MatchAny: b.Arguments["x-match"] == "any"}
		foreign := a.settings.Existing || a.stream != ""
		for name, value := range b.Arguments {
			if _, isText := value.(string); !foreign && (!isText || name == "x-match" && value != "all" && value != "any") {
				a.odd = fmt.Errorf("%w: a binding of group %q to exchange %q has %q set to %v, which cannot be carried over; remove it, and recreate it afterwards",
					transport.ErrUnsupported, a.Group, b.Source, name, value)
			}
			if r.Headers == nil {
				r.Headers = map[string]string{}
			}
			r.Headers[name] = text(value)
		}
		delete(r.Headers, "x-match")
		switch pattern := cmp.Or(r.Headers[nameHeader], r.Key); {
		case r.Exchange == "", hasRoute(known, r), a.isPlumbing(r.Exchange), foreign && !a.isOwn(r.Exchange):
		case transport.ValidatePattern(pattern) == nil:
			a.record.Topics[pattern] = append(a.record.Topics[pattern], r)
			delete(a.record.Unbound, pattern)
		default:
			a.record.Other = append(a.record.Other, r)
		}
	}
	a.record.Whole = true
	return nil
}

// isPlumbing reports whether an exchange carries the group's events on, and brings it no new ones.
func (g *group) isPlumbing(exchange string) bool {
	return exchange == g.wayBack() || strings.HasPrefix(exchange, g.cfg.Namespace+".delay.") || strings.HasPrefix(exchange, g.cfg.Namespace+".moving.")
}

func (m *management) completeQueue(ctx context.Context, a *anatomy, vhost string) error {
	var home, dead resource
	for name, into := range map[string]*resource{a.home(): &home, a.deadQueue(): &dead} {
		if err := m.get(ctx, "queues/"+vhost+"/"+url.PathEscape(name)+"?disable_stats=true", into); err != nil {
			return err
		}
	}
	q := &queueRecord{
		At: time.Now(), Name: a.settings.Name, Type: home.Type, Shared: dead.Type, Stream: a.stream,
		Existing: home.Arguments["x-dead-letter-routing-key"] != a.deadQueue(), Bounded: true, // it may be, for all that its arguments tell
	}
	if !q.Existing {
		q.Args = home.Arguments
		maps.DeleteFunc(q.Args, func(name string, _ any) bool {
			return name == singleConsumerArg || strings.HasPrefix(name, "x-dead-letter-")
		})
	}
	a.record.Queue, a.settings = q, q.settings()
	return nil
}
