package amqp

import (
	"context"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"
)

// rebuilding carries a change out. Bindings cannot be switched in one step, so at each switch both sides get the events for
// a moment:
//
//	sources → old queues, then → holding queue, then → fresh queues
//
// What the first two got is moved, in that order, to the backlog that members work on first.
type rebuilding struct {
	*anatomy // the group as it was
	change   change
	fresh    *group
}

// Any of the stages can be run again, for as long as the next has not begun. The registry has how many are done.
var stages = [...]func(*rebuilding, context.Context) error{
	(*rebuilding).hold, (*rebuilding).replace, (*rebuilding).resume, (*rebuilding).seal, (*rebuilding).clear,
}

func (g *group) holding() string { return g.name("holding") }

// earlier is where the backlog of an earlier change waits, so that its end mark can be taken out.
func (g *group) earlier() string { return g.name("earlier") }

func (r *rebuilding) renames() bool { return r.fresh.Group != r.Group }

func (r *rebuilding) forwards() []forward {
	return forwardsAfter(r.record.Forwards, r.group, r.fresh, r.change.Began.Add(forwardTime))
}

func (r *rebuilding) run(ctx context.Context) error {
	rebinds := !r.settings.Existing && r.stream == ""
	if rebinds && !r.record.Whole {
		r.session.t.hub.Notice(fmt.Sprintf("group %q was made before it was recorded, and keeps only the topics %q; any other binding, which only a management URL would have shown, is removed",
			r.Group, r.record.patterns()))
	}
	for ; r.change.Stage < len(stages); r.change.Stage++ {
		r.record.Change = new(r.change)
		reached := newRecord()
		reached.merge(r.record) // with what the management API has added
		if err := r.session.changeCatalog(ctx, func(c *catalog) { c.group(r.Group).merge(reached) }); err != nil {
			return err
		}
		if err := stages[r.change.Stage](r, ctx); err != nil {
			return fmt.Errorf("the change of group %q is unfinished, and its members cannot start until it is repeated: %w", r.Group, err)
		}
	}
	after := *r.record
	after.Change, after.Forwards, after.Whole = nil, r.forwards(), after.Whole || rebinds
	return r.session.changeCatalog(ctx, func(c *catalog) {
		delete(c.Groups, r.Group)
		c.Groups[r.fresh.Group] = &after
	})
}

// sources returns the bindings that are to be switched. Somebody else's queue keeps its own.
func (r *rebuilding) sources() []route {
	if r.settings.Existing || r.stream != "" {
		return nil
	}
	return r.record.routes()
}

// held returns the bindings of the holding queue.
func (r *rebuilding) held() []route {
	return slices.Concat(r.sources(), r.waysBack(slices.Concat(r.ownQueues(), forwarded(r.record.Forwards))))
}

// bind leaves out the exchanges that do not exist.
func (r *rebuilding) bind(ctx context.Context, destination object, routes []route) error {
	var exchanges []string
	for _, to := range routes {
		exchanges = append(exchanges, to.Exchange)
	}
	slices.Sort(exchanges)
	exchanges, err := present(ctx, r.visit, slices.Compact(exchanges), func(name string) object { return object{exchangeObject, name} })
	if err != nil {
		return err
	}
	if err := r.apply(ctx, func(b *builder) {
		for _, to := range routes {
			if slices.Contains(exchanges, to.Exchange) {
				b.bindTo(destination, Binding(to))
			}
		}
	}); err != nil {
		return err
	}
	return letRoute(ctx)
}

func (r *rebuilding) release(ctx context.Context, destination object, routes []route) error {
	if err := r.unbind(ctx, destination, routes); err != nil {
		return err
	}
	return letRoute(ctx)
}

func (r *rebuilding) moveEvents(ctx context.Context, to string, from ...string) error {
	for _, queue := range from {
		if err := (move{visit: r.visit, from: queue, to: to, events: true}).run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// hold keeps members out, and has the holding queue get all that the group does.
func (r *rebuilding) hold(ctx context.Context) error {
	if err := r.apply(ctx, func(b *builder) {
		b.queue(r.fresh.deadQueue(), r.cfg.QueueType, amqp091.Table{})
		r.declareWayBack(b)
		for _, name := range []string{r.holding(), r.earlier()} {
			b.queue(name, r.settings.Type, amqp091.Table{"x-overflow": "reject-publish", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": r.fresh.deadQueue()})
		}
		for _, g := range []*group{r.group, r.fresh} {
			b.exchange(g.name(string(reshapingMark)), Fanout, nil)
			g.declareBefore(b)
		}
	}); err != nil {
		return err
	}
	if err := r.moveEvents(ctx, r.earlier(), r.before()); err != nil {
		return err
	}
	return r.bind(ctx, object{queueObject, r.holding()}, r.held())
}

// replace empties the old queues into the backlog, and declares the fresh ones in their place.
func (r *rebuilding) replace(ctx context.Context) error {
	if err := r.release(ctx, r.entry(nil), r.sources()); err != nil {
		return err
	}
	if err := r.moveEvents(ctx, r.fresh.before(), slices.Concat([]string{r.earlier()}, r.ownQueues())...); err != nil {
		return err
	}
	old := []object{{exchangeObject, r.dealer()}, {exchangeObject, r.unkeyed()}}
	for _, queue := range slices.Backward(r.ownQueues()) {
		old = append(old, object{queueObject, queue})
	}
	if err := r.remove(ctx, old...); err != nil {
		return err
	}
	return r.apply(ctx, func(b *builder) { r.fresh.declare(b, nil) })
}

// resume has the fresh queues take over from the holding queue.
func (r *rebuilding) resume(ctx context.Context) error {
	entry := r.fresh.entry(nil)
	if r.stream != "" {
		entry.name = r.fresh.home()
	}
	if err := r.bind(ctx, entry, slices.Concat(r.sources(), r.waysBack(forwarded(r.forwards())))); err != nil {
		return err
	}
	if err := r.release(ctx, object{queueObject, r.holding()}, r.held()); err != nil {
		return err
	}
	return r.moveEvents(ctx, r.fresh.before(), r.holding())
}

// seal hands the rest over to a new name, and ends the backlog.
func (r *rebuilding) seal(ctx context.Context) error {
	if r.renames() {
		if err := r.handOver(ctx); err != nil {
			return err
		}
	}
	end := endMark(r.fresh.before())
	end.mustRoute = true
	return r.send(ctx, []outgoing{end})
}

func (r *rebuilding) handOver(ctx context.Context) error {
	tiers, err := r.ownTiers(ctx)
	if err != nil {
		return err
	}
	state, err := r.session.findMark(ctx, r.link, r.Group)
	if err != nil {
		return err
	}
	moves := []move{{from: r.deadQueue(), to: r.fresh.deadQueue()}}
	if r.stream != "" {
		moves = append(moves, move{from: r.position(), to: r.fresh.position()})
	}
	bounded := *r.fresh
	bounded.settings.RejectWhenFull = true
	if err := r.apply(ctx, func(b *builder) {
		for _, tier := range tiers { // their retries wait all of it again
			bounded.declareDelay(b, tier)
			moves = append(moves, move{from: r.ownDelay(tier), to: bounded.ownDelay(tier)})
		}
		if state != unmarked {
			b.exchange(r.fresh.name(string(state)), Fanout, nil)
		}
	}); err != nil {
		return err
	}
	for _, m := range moves {
		m.visit = r.visit
		if err := m.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// clear removes what is no longer needed, and lets members in.
func (r *rebuilding) clear(ctx context.Context) error {
	over := []object{{queueObject, r.holding()}, {queueObject, r.earlier()}, {exchangeObject, r.conduit()}}
	if r.renames() {
		old, err := r.inventory(ctx)
		if err != nil {
			return err
		}
		over = slices.DeleteFunc(old, func(o object) bool { return o == object{queueObject, r.fresh.home()} })
	}
	return r.remove(ctx, append(over, r.cfg.marker(r.fresh.Group, reshapingMark))...)
}
