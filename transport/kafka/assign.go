package kafka

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	wire "github.com/segmentio/kafka-go/protocol/consumer"

	"github.com/holdfast/holdfast/internal/driver/handles"
)

// offer is what a member tells the group's leader. It travels in Kafka's own consumer format, which
// brokers and tools read, with the exported fields as JSON in the user data.
type offer struct {
	Topics     map[string]int32 `json:"topics"`         // those it has found, with their numbers of partitions
	Generation int32            `json:"generation"`     // its last; it differs at each join, so each is a rebalance
	Sole       string           `json:"sole,omitempty"` // if set, the one topic to share out; the others go with it
	owned      []partition

	// The first release tells none of these, so its Patterns are nil.
	Patterns []string `json:"patterns"`
	Handles  []string `json:"handles,omitempty"` // if they are not its Patterns
	Needs    []need   `json:"needs,omitempty"`
}

func (o offer) handles(topic string) bool {
	if o.Handles != nil {
		return handles.Match(o.Handles, topic)
	}
	return handles.Match(o.Patterns, topic)
}

func (o offer) encode() ([]byte, error) {
	return protocol.Marshal(1, wire.Subscription{
		Version: 1, Topics: slices.Sorted(maps.Keys(o.Topics)), UserData: asJSON(o), OwnedPartitions: byTopic(o.owned),
	})
}

func decodeOffer(data []byte) (o offer, err error) {
	var sub wire.Subscription
	if err := protocol.Unmarshal(data, 1, &sub); err != nil {
		return o, err
	}
	o.owned = flatten(sub.OwnedPartitions)
	err = json.Unmarshal(sub.UserData, &o)
	return o, err
}

func encodeShare(share []partition, inForce []need) ([]byte, error) {
	return protocol.Marshal(1, wire.Assignment{Version: 1, AssignedPartitions: byTopic(share), UserData: asJSON(inForce)})
}

// decodeShare gives nil needs if the leader is of the first release.
func decodeShare(data []byte) (share []partition, inForce []need, err error) {
	if len(data) == 0 {
		return nil, []need{}, nil
	}
	var given wire.Assignment
	if err = protocol.Unmarshal(data, 1, &given); err == nil && len(given.UserData) > 0 {
		err = json.Unmarshal(given.UserData, &inForce)
	}
	return flatten(given.AssignedPartitions), inForce, err
}

func byTopic(all []partition) (topics []wire.TopicPartition) {
	for _, p := range slices.SortedFunc(slices.Values(all), func(a, b partition) int {
		return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.index, b.index))
	}) {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.topic {
			topics = append(topics, wire.TopicPartition{Topic: p.topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.index)
	}
	return topics
}

func flatten(topics []wire.TopicPartition) (all []partition) {
	for _, t := range topics {
		for _, index := range t.Partitions {
			all = append(all, partition{t.Topic, index})
		}
	}
	return all
}

// assign shares each topic evenly among the members that have found it, and moves as few partitions as
// it can. One that must move goes to nobody: its owner settles its deliveries, commits and joins again,
// and only then does another member get it. A partition with a [need] goes to a member that meets it, and stays there.
func assign(offers map[string]offer) map[string][]partition {
	members := slices.Sorted(maps.Keys(offers))
	owners, counts := map[partition]string{}, map[string]int32{}
	for _, id := range members {
		for _, p := range offers[id].owned {
			if rival, taken := owners[p]; !taken || offers[id].Generation > offers[rival].Generation {
				owners[p] = id
			}
		}
		for topic, count := range offers[id].Topics {
			if sole := offers[id].Sole; sole == "" || sole == topic {
				counts[topic] = max(counts[topic], count)
			}
		}
	}
	shares, needed := map[string][]partition{}, map[partition]string{}
	for _, n := range needsInForce(offers) {
		needed[n.partition()] = n.Event
	}
	for _, topic := range slices.Sorted(maps.Keys(counts)) {
		readers := slices.DeleteFunc(slices.Clone(members), func(id string) bool { return offers[id].Topics[topic] <= 0 })
		if len(readers) == 0 {
			continue
		}
		var rest []partition
		for i := range counts[topic] {
			p := partition{topic, i}
			var takers []string
			if event, ok := needed[p]; ok {
				takers = slices.DeleteFunc(slices.Clone(readers), func(id string) bool { return !offers[id].handles(event) })
			}
			switch owner, owned := owners[p]; {
			case len(takers) == 0:
				rest = append(rest, p)
			case !owned:
				idlest := slices.MinFunc(takers, func(a, b string) int { return len(shares[a]) - len(shares[b]) })
				shares[idlest] = append(shares[idlest], p)
			case slices.Contains(takers, owner):
				shares[owner] = append(shares[owner], p)
			}
		}
		deal(rest, readers, owners, shares)
	}
	return shares
}

// deal adds an even part of some partitions to each reader's share.
func deal(partitions []partition, readers []string, owners map[partition]string, shares map[string][]partition) {
	held, room := map[string]int{}, map[string]int{}
	for _, p := range partitions {
		held[owners[p]]++
	}
	// The odd partitions go to those who hold most of them, and then to those with least to do.
	slices.SortStableFunc(readers, func(a, b string) int { return cmp.Or(held[b]-held[a], len(shares[a])-len(shares[b])) })
	for i := range partitions {
		room[readers[i%len(readers)]]++
	}
	var free []partition
	for _, p := range partitions {
		if owner, owned := owners[p]; !owned {
			free = append(free, p)
		} else if room[owner] > 0 {
			shares[owner] = append(shares[owner], p)
			room[owner]--
		}
	}
	for _, id := range readers {
		n := min(room[id], len(free))
		shares[id], free = append(shares[id], free[:n]...), free[n:]
	}
}
