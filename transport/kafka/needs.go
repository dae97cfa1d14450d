package kafka

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// need says that a partition must be with a member that handles some topic. A member that yields puts it in its offer.
// The leader hands those in force back to all, who offer them again, so a need outlasts the member that had it first.
type need struct {
	Topic      string `json:"topic"` // of the partition; "" is for each retry partition with no need of its own
	Index      int32  `json:"index"`
	Event      string `json:"event"`
	Generation int32  `json:"generation"` // of two needs for a partition, the later counts
}

// anyRetries stands for an unordered group's retry partitions, those that do not exist yet included.
var anyRetries = partition{}

func (n need) partition() partition { return partition{n.Topic, n.Index} }

// needsInForce has the latest need of each partition, for as long as some members meet it and some do not. It is not nil.
func needsInForce(offers map[string]offer) []need {
	latest := map[partition]need{}
	for _, o := range offers {
		for _, n := range o.Needs {
			if rival, ok := latest[n.partition()]; !ok || cmp.Or(cmp.Compare(n.Generation, rival.Generation), cmp.Compare(n.Event, rival.Event)) > 0 {
				latest[n.partition()] = n
			}
		}
	}
	inForce := []need{}
	for _, n := range latest {
		takers := 0
		for _, o := range offers {
			if o.handles(n.Event) {
				takers++
			}
		}
		if takers > 0 && takers < len(offers) {
			inForce = append(inForce, n)
		}
	}
	return inForce
}

// needs is what a member knows of its group's, at most one for each partition.
type needs struct {
	mu      sync.Mutex
	known   map[partition]need
	fresh   map[partition]string // not yet offered
	offered bool                 // the last offer had some that were fresh
}

// event returns the topic that p's member must handle, or "".
func (ns *needs) event(p partition) string {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return cmp.Or(ns.fresh[p], ns.known[p].Event)
}

func (ns *needs) add(p partition, event string) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.fresh == nil {
		ns.fresh = map[partition]string{}
	}
	ns.fresh[p] = event
}

// toOffer returns the needs for a join that follows the given generation.
func (ns *needs) toOffer(generation int32, retries []partition) []need {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.known == nil {
		ns.known = map[partition]need{}
	}
	for p, event := range ns.fresh {
		ns.known[p] = need{p.topic, p.index, event, generation}
	}
	ns.offered, ns.fresh = len(ns.fresh) > 0, nil
	if all, ok := ns.known[anyRetries]; ok {
		for _, p := range retries {
			if _, own := ns.known[p]; !own {
				ns.known[p] = need{p.topic, p.index, all.Event, all.Generation}
			}
		}
	}
	return slices.Collect(maps.Values(ns.known))
}

// settle takes the needs that the leader keeps in force, or nil from one that knows of none. It reports false if that
// one has passed over a new need.
func (ns *needs) settle(inForce []need) (heard bool) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if inForce == nil {
		return !ns.offered
	}
	clear(ns.known)
	for _, n := range inForce {
		ns.known[n.partition()] = n
	}
	return true
}

// retryPartitions returns those of the retries and replays that the member is offering to read.
func (m *member) retryPartitions() (all []partition) {
	for name, count := range m.offered {
		for i := int32(0); i < count && m.c.tiers[name] != 0; i++ {
			all = append(all, partition{name, i})
		}
	}
	return all
}
