package ops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

const (
	// RecordsMapped is how many of the event log's latest records a map goes by.
	RecordsMapped = 10_000

	// MaxContract is the size of the largest contract.
	MaxContract = 16 << 20

	mapRest = 30 * time.Second
)

// Flow is a service that publishes a topic or, if Group is set, handles a topic or a pattern in that group.
type Flow struct{ Service, Topic, Group string }

// ReadContract returns the flows in an AsyncAPI document of package contract.
func ReadContract(document []byte) ([]Flow, error) {
	var doc struct {
		Format     int `json:"x-holdfast-format"`
		Info       struct{ Title string }
		Operations map[string]struct {
			Action string
			Role   struct{ Topic, Group string } `json:"x-holdfast"`
		}
	}
	if len(document) > MaxContract {
		return nil, fmt.Errorf("it is over the limit of %d MiB", MaxContract>>20)
	}
	if err := json.Unmarshal(bytes.TrimPrefix(document, []byte("\uFEFF")), &doc); err != nil {
		return nil, fmt.Errorf("it is not an AsyncAPI document in JSON and UTF-8: %w", err)
	}
	if doc.Format == 0 {
		return nil, errors.New(`it has no "x-holdfast-format", so package contract did not write it`)
	}
	var flows []Flow
	for _, op := range doc.Operations {
		if op.Role.Topic != "" && (op.Action == "send" || op.Role.Group != "") {
			flows = append(flows, Flow{doc.Info.Title, op.Role.Topic, op.Role.Group})
		}
	}
	return flows, nil
}

// Map is who publishes and who handles each topic.
type Map struct {
	// Topics are in the order of their names. A pattern is among them if no known topic matches it.
	Topics []MappedTopic

	// Groups has those that the broker knows, and Described counts the ones whose topics have been read.
	Groups    map[string]GroupState
	Described int

	// Log is the state of the event log's part.
	Log Known[[]Flow]
}

// MappedTopic has sorted names.
type MappedTopic struct {
	Name               string
	Publishers, Groups []string
}

// Map joins what the broker, the event log and the contracts know, within a moment.
func (d *Desk) Map(ctx context.Context) Map {
	m := Map{Groups: map[string]GroupState{}}
	if d.Events != nil {
		m.Log = recall(ctx, &d.queries, "flows", mapRest, d.loggedFlows)
	}
	flows := slices.Concat(d.Contracts, m.Log.Value)
	for _, g := range d.Overview(ctx).Groups {
		if m.Groups[g.Name] = g; g.Shape != nil {
			m.Described++
			for _, pattern := range g.Shape.Topics {
				flows = append(flows, Flow{Topic: pattern, Group: g.Name})
			}
		}
	}
	m.Topics = join(flows)
	return m
}

func (d *Desk) loggedFlows(ctx context.Context) ([]Flow, error) {
	seen := map[Flow]struct{}{}
	for r, err := range d.Events.Records(ctx, eventlog.Query{NewestFirst: true, Limit: RecordsMapped}) {
		if err != nil {
			return nil, err
		}
		if publisher := r.Source; publisher != "" || r.Outcome == eventlog.Published && r.Service != "" {
			seen[Flow{Service: cmp.Or(publisher, r.Service), Topic: r.Topic}] = struct{}{}
		}
		if r.Group != "" {
			seen[Flow{r.Service, r.Topic, r.Group}] = struct{}{}
		}
	}
	return slices.Collect(maps.Keys(seen)), nil
}

func join(flows []Flow) (all []MappedTopic) {
	topics, patterns := map[string]*MappedTopic{}, map[string][]string{}
	topic := func(name string) *MappedTopic {
		if topics[name] == nil {
			topics[name] = &MappedTopic{Name: name}
		}
		return topics[name]
	}
	for _, f := range flows {
		switch {
		case f.Group == "":
			topic(f.Topic).Publishers = append(topic(f.Topic).Publishers, f.Service)
		case strings.ContainsAny(f.Topic, "*#"):
			patterns[f.Topic] = append(patterns[f.Topic], f.Group)
		default:
			topic(f.Topic).Groups = append(topic(f.Topic).Groups, f.Group)
		}
	}
	plain := slices.Collect(maps.Values(topics))
	for pattern, groups := range patterns {
		matched := false
		for _, t := range plain {
			if transport.Match(pattern, t.Name) {
				t.Groups, matched = append(t.Groups, groups...), true
			}
		}
		if !matched {
			topic(pattern).Groups = groups
		}
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		t := topics[name]
		slices.Sort(t.Publishers)
		slices.Sort(t.Groups)
		all = append(all, MappedTopic{name, slices.Compact(t.Publishers), slices.Compact(t.Groups)})
	}
	return all
}
