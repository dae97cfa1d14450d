package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// looksAtOnce is how many channels look for a group's objects.
const looksAtOnce = 4

// anatomy is a group as an operator finds it. Its group has the shape and the settings that were found.
type anatomy struct {
	*visit
	catalog *catalog // with this group's live members only
	record  *record  // empty if there is none
	exists  bool     // it has its dead letters' queue, or is being reshaped

	unread error // why the registry could not be read
	unseen error // why the management API could not
	odd    error // why a binding that it showed cannot be made again
}

func (a *anatomy) find(ctx context.Context) (err error) {
	if a.catalog, err = a.session.census(ctx, a.Group); errors.Is(err, transport.ErrPermanent) {
		a.catalog, a.unread = newCatalog(), err
	} else if err != nil {
		return err
	}
	a.record = cmp.Or(a.catalog.Groups[a.Group], newRecord())
	if a.exists, err = a.link.has(ctx, object{queueObject, a.deadQueue()}); err != nil {
		return err
	}
	a.exists = a.exists || a.record.Change != nil
	if err := a.link.checkAskable(a.cfg.marker(a.Group, runningMark)); err != nil {
		return err
	}
	if err := a.findSettings(ctx); err != nil {
		return err
	}
	if a.Partitions, err = a.countPartitions(ctx); err != nil {
		return err
	}
	if a.Ordered, err = a.sees(ctx, object{exchangeObject, a.dealer()}); err != nil {
		return err
	}
	if c := a.record.Change; c != nil {
		a.Ordered, a.Partitions = c.Was > 0, max(c.Was, 1)
	} else if api := a.session.t.api; api != nil && a.exists {
		a.unseen = api.complete(ctx, a)
	}
	return nil
}

func (a *anatomy) findSettings(ctx context.Context) error {
	if q := a.record.Queue; q != nil {
		a.settings, a.stream = q.settings(), q.Stream
		return nil
	}
	if err := a.leaveStream(ctx); err != nil || a.settings.Name == "" || a.settings.Existing {
		return err
	}
	ours, err := a.declaredHome(ctx)
	a.settings.Existing = !ours
	return err
}

// declaredHome reports whether a queue with a name of its own is Holdfast's. The broker lets a queue be declared again
// only with the arguments that it has, and those name the group's dead letters.
func (a *anatomy) declaredHome(ctx context.Context) (bool, error) {
	if there, err := a.link.has(ctx, object{queueObject, a.home()}); !there {
		return false, err
	}
	for _, queueType := range []QueueType{Quorum, Classic} {
		for _, ordered := range []bool{false, true} {
			guess, b := *a.group, &builder{mode: Declare}
			guess.settings.Type, guess.Ordered = queueType, ordered
			guess.declareQueue(b, a.home())
			if err := a.session.apply(ctx, a.link, b.steps[:1]); !errors.Is(err, transport.ErrPermanent) {
				return err == nil, err
			}
		}
	}
	return false, nil
}

// ownQueues are those that the group's members consume, and that were made for it.
func (g *group) ownQueues() (names []string) {
	for partition := range g.Partitions {
		if partition > 0 || !g.settings.Existing {
			names = append(names, g.queue(nil, partition))
		}
	}
	return names
}

// ownDelay names the queue and the exchange where the retries of a group with a length limit wait.
func (g *group) ownDelay(tier time.Duration) string {
	return delayName(g.cfg.Namespace, Quorum, tier) + "." + g.Group
}

// ownTiers returns the delays that the group has its own queues for.
func (a *anatomy) ownTiers(ctx context.Context) ([]time.Duration, error) {
	if q := a.record.Queue; q != nil && !q.Bounded && a.record.Whole {
		return nil, nil
	}
	var tiers []time.Duration
	for tier, err := delay.Tier(1); err == nil; tier, err = delay.Tier(tier + 1) {
		tiers = append(tiers, tier)
	}
	return present(ctx, a.visit, tiers, func(tier time.Duration) object { return object{exchangeObject, a.ownDelay(tier)} })
}

// inventory returns what the broker has for the group alone, in an order of deletion that leaves the rest to be found.
func (a *anatomy) inventory(ctx context.Context) ([]object, error) {
	tiers, err := a.ownTiers(ctx)
	if err != nil {
		return nil, err
	}
	var all []object
	add := func(kind objectKind, names ...string) {
		for _, name := range names {
			if o := (object{kind, name}); !slices.Contains(all, o) {
				all = append(all, o)
			}
		}
	}
	shapes := []group{*a.group}
	if c := a.record.Change; c != nil {
		shapes = append(shapes, *a.group)
		shapes[1].Partitions = max(c.Partitions, 1)
		add(queueObject, a.holding(), a.earlier())
		add(exchangeObject, a.conduit())
	}
	add(exchangeObject, a.dealer())
	for _, g := range shapes {
		add(exchangeObject, g.unkeyed())
	}
	for partition := max(shapes[0].Partitions, shapes[len(shapes)-1].Partitions) - 1; partition > 0; partition-- {
		add(queueObject, a.queue(nil, partition))
	}
	for _, tier := range tiers {
		add(queueObject, a.ownDelay(tier))
		add(exchangeObject, a.ownDelay(tier))
	}
	add(queueObject, a.before(), a.position(), a.presence())
	add(exchangeObject, a.name("rate"), a.name(string(pausedMark)), a.name(string(runningMark)), a.name(string(reshapingMark)))
	for _, o := range all { // no group has them all
		if err := a.link.checkAskable(o); err != nil {
			return nil, err
		}
	}
	add(queueObject, a.deadQueue())
	if !a.settings.Existing {
		add(queueObject, a.home())
	}
	return present(ctx, a.visit, all, func(o object) object { return o })
}

// present returns those of candidates whose objects exist.
func present[T any](ctx context.Context, v *visit, candidates []T, objectOf func(T) object) (found []T, err error) {
	there := make([]bool, len(candidates))
	looking, ctx := errgroup.WithContext(ctx)
	looking.SetLimit(looksAtOnce)
	for i, c := range candidates {
		looking.Go(func() (err error) {
			there[i], err = v.sees(ctx, objectOf(c))
			progress.Note(ctx)
			return err
		})
	}
	if err := looking.Wait(); err != nil {
		return nil, err
	}
	for i, c := range candidates {
		if there[i] {
			found = append(found, c)
		}
	}
	return found, nil
}

// sees is [link.has], except that what the account may not ask about is taken not to exist.
func (v *visit) sees(ctx context.Context, o object) (bool, error) {
	there, err := v.link.has(ctx, o)
	if err != nil && !errors.Is(err, event.ErrDenied) {
		return false, fmt.Errorf("%s: %w", o, err)
	}
	return there, nil
}

// countPartitions is 1 for a group that is not ordered.
func (v *visit) countPartitions(ctx context.Context) (n int, err error) {
	for n = 1; n < slots; n++ {
		if err := v.lookAtPartition(ctx, n); errors.Is(err, transport.ErrPermanent) {
			break
		} else if err != nil {
			return 0, err
		}
	}
	return n, nil
}

// leaveStream turns a visit to the queue of the group's retries, if the one that its settings name is a stream.
func (v *visit) leaveStream(ctx context.Context) error {
	if v.settings.Name == "" {
		return nil
	}
	stream, err := v.sees(ctx, object{queueObject, v.position()})
	if stream {
		v.stream, v.settings = v.settings.Name, Queue{Type: v.cfg.QueueType}
	}
	return err
}

// apply sends what plan declares, whatever the Topology: an operator has asked for it.
func (v *visit) apply(ctx context.Context, plan func(*builder)) error {
	b := &builder{mode: Declare}
	plan(b)
	return v.session.apply(ctx, v.link, b.steps)
}

// unbind sends each by itself, because AMQP cannot unbind a queue without waiting for the answer.
func (v *visit) unbind(ctx context.Context, destination object, routes []route) error {
	if there, err := v.link.has(ctx, destination); !there {
		return err
	}
	p := v.session.newPipeline(v.link)
	defer p.close()
	for _, r := range routes {
		if r.Exchange == "" {
			continue
		}
		b := &builder{mode: Declare}
		b.unbind(destination, Binding(r))
		if err := p.apply(ctx, b.steps); err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}
