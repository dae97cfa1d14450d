package eventlog

import (
	"cmp"
	"context"
	"fmt"
)

const defaultTraceLimit, maxTraceLimit = 5000, 100_000

// Trace is the tree of what an event caused.
type Trace struct {
	Root *Node

	// Truncated says that the limit was reached, so there may be more.
	Truncated bool
}

// Node is an event in a [Trace].
type Node struct {
	ID string

	// Records are oldest first. There are none for an event that is known only as the cause of others,
	// because its own were pruned or never written.
	Records []Record

	// Caused are the events that its handlers published, oldest first, and then any that are Indirect.
	Caused []*Node

	// Indirect says that the event is in the root's flow, but the log lacks the records that connect it to
	// the root.
	Indirect bool

	// Repeat says that the ID is elsewhere in the tree, where what it caused is shown.
	Repeat bool
}

// Trace returns the tree of the event with this ID, nearest events first, from up to limit records. A limit
// of 0 is 5,000, and the greatest is 100,000.
func (rd *Reader) Trace(ctx context.Context, id string, limit int) (Trace, error) {
	if limit < 0 || limit > maxTraceLimit {
		return Trace{}, fmt.Errorf("eventlog: the limit of a trace is %d; it must be from 0 to %d", limit, maxTraceLimit)
	}
	if id == "" {
		return Trace{}, fmt.Errorf("%w: the ID is empty", ErrNotFound)
	}
	t := &tracer{rd: rd, room: cmp.Or(limit, defaultTraceLimit), seen: map[string]bool{}, placed: map[int64]bool{}}
	root, err := t.grow(ctx, fitName(id))
	if err == nil {
		err = t.adopt(ctx, root)
	}
	if err != nil {
		return Trace{}, err
	}
	if len(root.Records)+len(root.Caused) == 0 {
		return Trace{}, fmt.Errorf("%w: %.255q", ErrNotFound, id)
	}
	return Trace{Root: root, Truncated: t.truncated}, nil
}

type tracer struct {
	rd        *Reader
	room      int
	truncated bool
	seen      map[string]bool // the events in the tree
	placed    map[int64]bool  // the records in the tree
}

// take puts a record in n, if there is room.
func (t *tracer) take(n *Node, r Record) bool {
	if t.truncated = t.room == 0; t.truncated {
		return false
	}
	n.Records, t.placed[r.Seq] = append(n.Records, r), true
	t.room--
	return true
}

// grow returns the tree of one event by its causation IDs.
func (t *tracer) grow(ctx context.Context, id string) (*Node, error) {
	top := &Node{ID: id}
	t.seen[id] = true
	err := t.rd.each(ctx, Query{ID: id}, func(r Record) bool { return t.take(top, r) })
	for queue := []*Node{top}; len(queue) > 0 && err == nil && !t.truncated; queue = queue[1:] {
		parent, children := queue[0], map[string]*Node{}
		err = t.rd.each(ctx, Query{CausationID: parent.ID}, func(r Record) bool {
			if child := children[r.ID]; child != nil && r.ID != "" {
				return t.placed[r.Seq] || t.take(child, r)
			}
			child := &Node{ID: r.ID, Repeat: t.seen[r.ID]}
			if !t.placed[r.Seq] && !t.take(child, r) {
				return false
			}
			parent.Caused, children[r.ID] = append(parent.Caused, child), child
			if r.ID != "" && !child.Repeat {
				t.seen[r.ID], queue = true, append(queue, child)
			}
			return true
		})
	}
	return top, err
}

// adopt finds what lies beyond a gap. If root began a flow, each event of the flow descends from it.
func (t *tracer) adopt(ctx context.Context, root *Node) error {
	if t.truncated {
		return nil
	}
	var strays []string
	causes, beyond := map[string]string{}, false
	err := t.rd.each(ctx, Query{CorrelationID: root.ID}, func(r Record) bool {
		if _, known := causes[r.ID]; known || r.ID == "" || t.seen[r.ID] {
			return true
		}
		if beyond = len(strays) == t.room; !beyond {
			strays, causes[r.ID] = append(strays, r.ID), r.CausationID
		}
		return !beyond
	})
	if err != nil {
		return err
	}
	for _, id := range strays {
		if t.seen[id] || t.truncated {
			continue
		}
		// The earliest known ancestor is the one to show. Counting the steps ends a cycle.
		for steps := 0; steps < len(strays) && causes[id] != "" && !t.seen[causes[id]]; steps++ {
			id = causes[id]
		}
		branch, err := t.grow(ctx, id)
		if err != nil {
			return err
		}
		branch.Indirect, root.Caused = true, append(root.Caused, branch)
	}
	t.truncated = t.truncated || beyond
	return nil
}
