package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/holdfast/holdfast/internal/core/pace"
)

const (
	maxLayouts   = 10_000
	layoutExpiry = 30 * time.Second // how long added partitions may go unused
)

type partition struct {
	topic string
	index int32
}

func (p partition) String() string {
	return fmt.Sprintf("partition %d of Kafka topic %q", p.index, p.topic)
}

func topicsIn(commits map[partition]position) []string {
	topics := map[string]struct{}{}
	for p := range commits {
		topics[p.topic] = struct{}{}
	}
	return slices.Collect(maps.Keys(topics))
}

// leader is a partition's broker. Its epoch rises at each election.
type leader struct {
	addr  string // "" for none
	epoch int32
}

// layout is where a topic's partitions are. Its slices are never modified.
type layout struct {
	leaders []leader
	indexes []int     // 0, 1, 2 and so on, as the balancer wants them
	err     error     // why there are no partitions
	partial bool      // some broker gave no answer to [session.canvass]
	source  string    // the broker that said so
	learnt  time.Time // zero once it is in doubt
	alias   string    // the topic's name, if that is not the one that was asked for; see [session.find]
}

func (l layout) fresh() bool { return time.Since(l.learnt) < layoutExpiry }

func (l layout) missing() bool { return hasCode(l.err, kafkago.UnknownTopicOrPartition) }

func (l layout) leader(index int32) (leader, error) {
	if int(index) >= len(l.leaders) || l.leaders[index].addr == "" {
		return leader{}, refusal(int16(kafkago.LeaderNotAvailable), "")
	}
	return l.leaders[index], nil
}

// partitionOf agrees with Java clients. The empty key is hashed like any other, which keeps its order.
func (l layout) partitionOf(key []byte) int32 {
	return int32(kafkago.Murmur2Balancer{Consistent: true}.Balance(kafkago.Message{Key: key}, l.indexes...))
}

// behind reports whether l is older than other, unless the topic was deleted in between.
func (l layout) behind(other layout) bool {
	if l.err != nil || other.err != nil {
		return l.missing() && other.err == nil
	}
	for i, theirs := range other.leaders {
		if i >= len(l.leaders) || l.leaders[i].epoch < theirs.epoch {
			return true
		}
	}
	return false
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// view is what one broker knows of the cluster.
type view struct {
	cluster    string
	brokers    map[int32]string
	controller int32
	layouts    map[string]layout
}

// look asks a broker about some topics, or about all if topics is nil.
func (s *session) look(ctx context.Context, addr string, topics []string) (view, error) {
	ask := callWithin[*metadata.Response]
	if topics == nil { // a long list must not hold up a publisher's questions
		ask = callAlone[*metadata.Response]
	}
	answer, err := ask(ctx, s, addr, requestTimeout, &metadata.Request{TopicNames: topics})
	if err != nil {
		return view{}, err
	}
	if len(answer.Brokers) == 0 { // it would call every topic missing
		pace.Signal(s.doubt)
		return view{}, refusal(int16(kafkago.BrokerNotAvailable), addr+" lists no brokers, as one that is starting does")
	}
	v := view{cluster: answer.ClusterID, brokers: map[int32]string{}, controller: answer.ControllerID, layouts: map[string]layout{}}
	for _, b := range answer.Brokers {
		v.brokers[b.NodeID] = hostPort(b.Host, b.Port)
	}
	for _, topic := range answer.Topics {
		l := layout{leaders: make([]leader, len(topic.Partitions)), err: refusal(topic.ErrorCode, ""), source: addr, learnt: time.Now()}
		for i, p := range topic.Partitions {
			l.indexes = append(l.indexes, i)
			if p.PartitionIndex >= 0 && int(p.PartitionIndex) < len(l.leaders) {
				l.leaders[p.PartitionIndex] = leader{v.brokers[p.LeaderID], p.LeaderEpoch}
			}
		}
		if l.err == nil && len(l.leaders) == 0 {
			l.err = refusal(int16(kafkago.LeaderNotAvailable), "")
		}
		if !topic.IsInternal {
			v.layouts[topic.Name] = l
		}
	}
	s.denials.note(v.layouts)
	return v, nil
}

// glance is look for one who cannot wait for a silent broker.
func (s *session) glance(ctx context.Context, addr string, topics []string) (view, error) {
	limited, cancel := s.promptly(ctx, addr)
	defer cancel()
	v, err := s.look(limited, addr, topics)
	if err != nil && limited.Err() != nil {
		err = s.broken(ctx, addr, fmt.Errorf("Metadata request to %s: %w", addr, errTimedOut)) //nolint:staticcheck // a proper noun
	}
	return v, err
}

// describe asks the cluster about some topics, or about all if topics is nil. It brings the layouts in
// memory up to date, and never takes one broker's word for a step back.
func (s *session) describe(ctx context.Context, topics []string) (map[string]layout, error) {
	v, err := s.look(ctx, s.contactAddr(), topics)
	if err != nil {
		return nil, err
	}
	var doubted []string
	s.mu.Lock()
	if topics == nil {
		topics = slices.Collect(maps.Keys(s.layouts))
	}
	for _, name := range topics {
		switch l, listed := v.layouts[name]; {
		case s.layouts[name].leaders == nil:
		case !listed || l.behind(s.layouts[name]):
			doubted = append(doubted, name)
		case l.err == nil:
			s.layouts[name] = l
		}
	}
	s.mu.Unlock()
	if doubted != nil {
		pace.Signal(s.doubt)
		maps.Copy(v.layouts, s.canvass(ctx, doubted...))
	}
	return v.layouts, nil
}

// listWith describes all topics, for one who will act on what is missing. Of the expected ones, it leaves out only those
// that no broker has.
func (s *session) listWith(ctx context.Context, expected []string) (map[string]layout, error) {
	layouts, err := s.describe(ctx, nil)
	unlisted := slices.DeleteFunc(slices.Clone(expected), func(name string) bool { return layouts[name].present() })
	if err != nil || len(unlisted) == 0 {
		return layouts, err
	}
	found, err := s.existing(ctx, slices.Compact(slices.Sorted(slices.Values(unlisted)))...)
	if err != nil {
		return nil, err
	}
	maps.Copy(layouts, found)
	return layouts, nil
}

// existing returns the layouts of those topics that some broker has. It fails if that is not known of one.
func (s *session) existing(ctx context.Context, topics ...string) (map[string]layout, error) {
	layouts := s.canvass(ctx, topics...)
	for name, l := range layouts {
		if l.absent() {
			delete(layouts, name)
		} else if !l.present() {
			return nil, aboutTopic(name, l.err)
		}
	}
	return layouts, nil
}

// canvass asks every broker about some topics, and returns the newest layout of each. One that is behind
// the layout in memory replaces it only if that one's source has gone back too, or is gone.
func (s *session) canvass(ctx context.Context, topics ...string) map[string]layout {
	addrs := s.listed()
	views, errs := make([]view, len(addrs)), make([]error, len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() { views[i], errs[i] = s.glance(ctx, addr, topics) })
	}
	asking.Wait()

	var deleted []string
	defer func() { s.noteDeleted(deleted) }() // once mu is free
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[string]layout{}
	for _, name := range topics {
		best := layout{err: errNoAnswer}
		if errs[0] != nil {
			best.err = errs[0]
		}
		for _, v := range views {
			if l, listed := v.layouts[name]; listed && (best.source == "" || best.behind(l) || best.missing()) {
				best = l
			}
		}
		known, ok := s.layouts[name]
		source := slices.Index(addrs, known.source)
		switch {
		case ok && best.behind(known) && source >= 0 && errs[source] != nil:
			best = known
		case best.err == nil:
			s.rememberLocked(name, best)
		case best.source != "":
			if delete(s.layouts, name); ok && best.missing() {
				deleted = append(deleted, name)
			}
		}
		best.partial = errors.Join(errs...) != nil
		all[name] = best
	}
	return all
}
