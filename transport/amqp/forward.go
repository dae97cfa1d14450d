package amqp

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// A waiting retry names the queue that it returns to, and shares its delay queue with other groups' retries. So after a
// group change, bindings lead it from the old name to the new shape, until the longest delay is over.

const forwardTime = delay.Max + 24*time.Hour

// waysBack returns the bindings by which retries return to the named queues.
func (g *group) waysBack(queues []string) (routes []route) {
	for _, queue := range queues {
		routes = append(routes, route{Exchange: g.wayBack(), Key: queue})
		for _, shared := range []QueueType{Quorum, Classic} { // an operator may not know which sorter there is
			routes = append(routes, route(byHeader(delayName(g.cfg.Namespace, shared, 0), homeHeader, queue)))
		}
	}
	return routes
}

// forwardsAfter returns the forwards that a group needs once it has gone from old to fresh. Each queue is in one at most.
func forwardsAfter(earlier []forward, old, fresh *group, until time.Time) (all []forward) {
	taken := fresh.ownQueues()
	for _, f := range slices.Concat([]forward{{Group: old.Group, Queues: old.ownQueues(), Until: until}}, earlier) {
		f.Queues = slices.DeleteFunc(slices.Clone(f.Queues), func(queue string) bool { return slices.Contains(taken, queue) })
		if taken = append(taken, f.Queues...); len(f.Queues) > 0 || f.Until.Equal(until) && old.Group != fresh.Group {
			all = append(all, f)
		}
	}
	return all
}

func forwarded(forwards []forward) (queues []string) {
	for _, f := range forwards {
		queues = append(queues, f.Queues...)
	}
	return queues
}

// endForwards removes those whose time is over, and those of a name that a new group has taken.
func (s *session) endForwards(ctx context.Context, found *catalog) error {
	for name, r := range found.Groups {
		over := slices.DeleteFunc(slices.Clone(r.Forwards), func(f forward) bool {
			heir := found.Groups[f.Group]
			return time.Now().Before(f.Until) && (f.Group == name || heir == nil || heir.Queue == nil || heir.Change != nil)
		})
		if len(over) == 0 || r.Change != nil || r.Queue == nil {
			continue
		}
		g := &group{Subscription: transport.Subscription{Group: name}, cfg: &s.t.cfg, settings: r.Queue.settings()}
		v := &visit{group: g, session: s, link: s.declaringLink()}
		for _, entry := range []object{{exchangeObject, g.dealer()}, {queueObject, g.home()}} {
			if err := v.unbind(ctx, entry, g.waysBack(forwarded(over))); err != nil {
				return err
			}
		}
		if err := s.changeCatalog(ctx, func(c *catalog) {
			if r := c.Groups[name]; r != nil {
				r.Forwards = slices.DeleteFunc(r.Forwards, func(f forward) bool { return slices.ContainsFunc(over, f.equal) })
			}
		}); err != nil {
			return err
		}
	}
	return nil
}
