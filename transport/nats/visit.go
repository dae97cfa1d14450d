package nats

import (
	"context"
	"errors"
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/transport"
)

// maxRequests bounds the requests that an operator's call has open at once.
const maxRequests = 16

// visit is one call's view of a group.
type visit struct {
	s       *session
	group   string
	name    string // of the group, escaped
	ordered bool

	// partitions are its consumers on the namespace's stream: one if it is not ordered, and nil for one that is missing.
	// A ReadOnly group on a joined stream has none.
	partitions []*jetstream.ConsumerInfo

	source string                  // its joined stream, if any
	joined *jetstream.ConsumerInfo // its consumer there, if that exists

	plan *plan // set if a reshape has taken the group apart; partitions then has only the keeper
}

// look finds a group's consumers by its name alone. There may be none.
func (s *session) look(ctx context.Context, groupName string) (*visit, error) {
	name, err := consumerName(groupName)
	if err != nil {
		return nil, err
	}
	v := &visit{s: s, group: groupName, name: name}
	first, err := v.find(ctx, 0)
	if first == nil && err == nil {
		first, err = v.findKeeper(ctx)
	}
	if first == nil {
		if err == nil || errors.Is(err, natsgo.ErrPermissionViolation) {
			if failure := v.findReader(ctx); failure != nil || v.joined != nil {
				err = failure
			}
		}
		return v, err
	}
	count := partitionCount(first.Config)
	v.ordered, v.partitions, v.source = count > 0, []*jetstream.ConsumerInfo{first}, first.Config.Metadata[streamKey]
	for p := 1; p < min(count, keySlots) && v.plan == nil; p++ {
		info, err := v.find(ctx, p)
		if err != nil {
			return nil, err
		}
		v.partitions = append(v.partitions, info)
	}
	if v.source != "" {
		v.joined, err = v.joinedGroup(v.source).lookUp(ctx, s)
	}
	return v, err
}

// find returns a partition's consumer, or nil.
func (v *visit) find(ctx context.Context, partition int) (*jetstream.ConsumerInfo, error) {
	return (&group{name: partitionName(v.name, partition)}).lookUp(ctx, v.s)
}

func (v *visit) findKeeper(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	keeper, err := v.s.findPlan(ctx, v.name)
	if plan := planOf(keeper); plan != nil && plan.Group == v.group {
		v.plan = plan
		return keeper, nil
	}
	if errors.Is(err, natsgo.ErrPermissionViolation) {
		return nil, nil
	}
	return nil, err
}

func (v *visit) joinedGroup(source string) *group {
	return v.s.t.names.joinedGroup(v.name, transport.Subscription{}, 0, source)
}

// findReader looks for a ReadOnly group, which has left nothing in the namespace.
func (v *visit) findReader(ctx context.Context) error {
	streams, _, err := v.s.otherStreams(ctx)
	if err != nil {
		return err
	}
	found := make([]*jetstream.ConsumerInfo, len(streams))
	var lookUps errgroup.Group
	lookUps.SetLimit(maxRequests)
	for i, stream := range streams {
		lookUps.Go(func() (err error) {
			found[i], err = v.joinedGroup(stream).lookUp(ctx, v.s)
			if errors.Is(classOf(err), transport.ErrPermanent) { // it is denied, or no pull consumer
				return nil
			}
			return err
		})
	}
	err = lookUps.Wait()
	for i, info := range found {
		if info == nil {
			continue
		}
		if v.s.isOurs(info) || !isGroup(info.Config) && slices.Contains(v.s.t.cfg.Streams, streams[i]) {
			v.source, v.joined = streams[i], info
			return nil
		}
	}
	return err
}

// isOurs reports whether this namespace made a consumer on a joined stream.
func (s *session) isOurs(info *jetstream.ConsumerInfo) bool {
	return info != nil && info.Config.Metadata[namespaceKey] == s.t.cfg.Namespace
}

// otherStreams returns the streams where a ReadOnly group could be: those of Streams, or else all of the account's.
func (s *session) otherStreams(ctx context.Context) (streams []string, denied bool, err error) {
	if len(s.t.cfg.Streams) > 0 {
		return s.t.cfg.Streams, false, nil
	}
	streams, err = list[string](ctx, s, "STREAM.NAMES")
	if errors.Is(err, natsgo.ErrPermissionViolation) {
		return nil, true, nil
	}
	return slices.DeleteFunc(streams, func(name string) bool {
		return s.t.names.isOwn(name) || strings.HasSuffix(name, "~dead") || strings.HasSuffix(name, "~state") || strings.HasSuffix(name, "~later")
	}), false, err
}

// record returns the consumer whose metadata describes the group, or nil if there is no such group.
func (v *visit) record() *jetstream.ConsumerInfo {
	if len(v.partitions) > 0 {
		return v.partitions[0]
	}
	return v.joined
}

// consumers returns those that exist.
func (v *visit) consumers() []*jetstream.ConsumerInfo {
	return slices.DeleteFunc(append(slices.Clone(v.partitions), v.joined), func(info *jetstream.ConsumerInfo) bool { return info == nil })
}

// patterns returns what any of the group's consumers is bound to.
func (v *visit) patterns() (all []string) {
	for _, info := range v.consumers() {
		all = union(all, patternsOf(info))
	}
	return all
}

// isBorrowed reports whether the group reads by a consumer that another program made.
func (v *visit) isBorrowed() bool { return v.joined != nil && !v.s.isOurs(v.joined) }

// isReadersDenial reports whether err keeps a ReadOnly group's account from the namespace, where the group has nothing.
func (v *visit) isReadersDenial(err error) bool {
	return len(v.partitions) == 0 && errors.Is(err, natsgo.ErrPermissionViolation)
}
