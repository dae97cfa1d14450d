package contract

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/outline"
	"github.com/holdfast/holdfast/transport"
)

// finding is a difference between the committed contract and today's.
type finding struct {
	topic, text string
	breaks      bool
}

// comparison collects the findings for one operation of the committed document.
type comparison struct {
	before, after *document
	topic         string
	findings      []finding
	err           error // a flaw in the committed document
}

// compare returns the differences that matter, by topic.
func compare(before, after *document) (all []finding, err error) {
	for _, key := range slices.Sorted(maps.Keys(before.Operations)) {
		op := before.Operations[key]
		c := &comparison{before: before, after: after, topic: op.Role.Topic}
		if c.operation(op); c.err != nil {
			return nil, fmt.Errorf("the operation %.200q: %w", key, c.err)
		}
		all = append(all, c.findings...)
	}
	for _, op := range after.Operations {
		if op.Action == send {
			all = append(all, misfits(before, after, op)...)
		}
	}
	slices.SortFunc(all, func(a, b finding) int { return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.text, b.text)) })
	return slices.Compact(all), nil // a topic that is both published and handled is compared twice
}

// misfits returns what breaks in one of today's publishers, unless it fits a committed publisher of its version. A topic
// can be declared twice, and the declaration that still fits must not excuse the other.
func misfits(before, after *document, op operation) []finding {
	var best *comparison
	current := after.versions(op.traffic)[0]
	version := current.Rules.Version
	for _, key := range slices.Sorted(maps.Keys(before.Operations)) {
		old := before.Operations[key]
		if old.Action != send || old.Role.Topic != op.Role.Topic {
			continue
		}
		if m := before.versions(old.traffic)[0]; m.Rules.Version == version {
			trial := &comparison{before: before, after: after, topic: op.Role.Topic}
			trial.message(fmt.Sprintf("topic %s, version %d", trial.topic, version), m, current, version)
			if best == nil || trial.countBreaks() < best.countBreaks() {
				best = trial
			}
		}
	}
	if best == nil {
		return nil
	}
	return slices.DeleteFunc(best.findings, func(f finding) bool { return !f.breaks })
}

func (c *comparison) broke(format string, args ...any) {
	c.findings = append(c.findings, finding{c.topic, fmt.Sprintf(format, args...), true})
}

func (c *comparison) note(format string, args ...any) {
	c.findings = append(c.findings, finding{c.topic, fmt.Sprintf(format, args...), false})
}

func (c *comparison) countBreaks() (n int) {
	for _, f := range c.findings {
		if f.breaks {
			n++
		}
	}
	return n
}

// operation compares op with the one that has taken its place. Of several, that is the one which differs least.
func (c *comparison) operation(op operation) {
	heirs := c.find(op, func(r role) bool { return r.Group == op.Role.Group && r.Topic == c.topic })
	if len(heirs) == 0 && op.Action == receive {
		heirs = c.find(op, func(r role) bool { return r.Group == op.Role.Group && covers(r.Topic, c.topic) })
	}
	if len(heirs) == 0 {
		c.removed(op)
		heirs = c.find(op, func(r role) bool { return r.Topic == c.topic })
	}
	var best *comparison
	for _, heir := range heirs {
		trial := &comparison{before: c.before, after: c.after, topic: c.topic}
		if trial.pair(op, heir); best == nil || trial.countBreaks() < best.countBreaks() {
			best = trial
		}
		c.err = cmp.Or(c.err, trial.err)
	}
	if best != nil {
		c.findings = append(c.findings, best.findings...)
	}
}

// covers reports whether a pattern takes every event of a topic, or of a pattern that has no "#".
func covers(pattern, other string) bool {
	return pattern == "#" || !strings.Contains(other, "#") && transport.Match(pattern, other)
}

// find returns today's operations that have op's action, and a role that fits.
func (c *comparison) find(op operation, fits func(role) bool) (found []operation) {
	for _, key := range slices.Sorted(maps.Keys(c.after.Operations)) {
		if other := c.after.Operations[key]; other.Action == op.Action && fits(other.Role) {
			found = append(found, other)
		}
	}
	return found
}

// removed lets a request and an ephemeral subscription go, since nothing waits for either.
func (c *comparison) removed(op operation) {
	switch {
	case op.Action == send && op.Reply == nil:
		c.broke("topic %s is no longer published, and its readers would get no events. Publish it until they have moved on.", c.topic)
	case op.Action == receive && op.Role.Group != "":
		c.broke("topic %s is no longer handled by the group %s, whose stored events would be stranded. "+
			"Keep the route, or deploy with Group.Unbind or Group.Rename.", c.topic, op.Role.Group)
	case op.Action == receive && op.Reply != nil && len(c.find(op, func(r role) bool { return r.Topic == c.topic })) == 0:
		c.unanswered()
	}
}

func (c *comparison) unanswered() {
	c.broke("topic %s is no longer answered, and its callers would get no reply. Serve the function until they have moved on.", c.topic)
}

func (c *comparison) pair(before, after operation) {
	c.traffic("topic "+c.topic, before.traffic, after.traffic)
	switch {
	case before.Reply != nil && after.Reply != nil:
		c.traffic("the reply to "+c.topic, *before.Reply, *after.Reply)
	case before.Reply != nil && before.Action == receive:
		c.unanswered()
	}
	if before.Role.Group != "" && before.Role.Group == after.Role.Group && before.Role.Ordered != after.Role.Ordered {
		c.broke("topic %s: the group %s changed its setting Ordered, and a member that differs from its group is refused. "+
			"Put it back, or turn it on with Group.SetOrdered.", c.topic, before.Role.Group)
	}
}

// traffic compares every version that was committed with the same version today.
func (c *comparison) traffic(subject string, before, after traffic) {
	olds, news := c.before.versions(before), c.after.versions(after)
	if olds[0].Payload == nil || news[0].Payload == nil { // an untyped handler takes whatever comes
		return
	}
	was, is := olds[0].Rules, news[0].Rules
	if was.Keyed && !is.Keyed {
		c.broke("%s no longer has a key, so ordered readers lose the order of each key. Put WithKey back.", subject)
	}
	if was.Encrypted && !is.Encrypted {
		c.broke("%s no longer requires encryption, and its old readers refuse a plain event. Put RequireEncryption back.", subject)
	}
	if is.Version > was.Version {
		c.note("%s: version %d is new. Deploy its readers before its publishers.", subject, is.Version)
	}
	for _, old := range olds {
		version := old.Rules.Version
		switch i := slices.IndexFunc(news, func(m message) bool { return m.Rules.Version == version }); {
		case i >= 0:
			c.message(fmt.Sprintf("%s, version %d", subject, version), old, news[i], is.Version)
		case version > is.Version:
			c.broke("%s went back from version %d to version %d, and cannot read the newer events that are stored. "+
				"Keep version %[2]d, and undo its change in a later one.", subject, version, is.Version)
		default:
			c.broke("%s no longer reads version %d, whose events may still be stored. "+
				"Keep its type, and give WithSchemaVersion an Upgrade from it.", subject, version)
		}
	}
}

// message compares the two declarations of one version.
func (c *comparison) message(subject string, before, after message, current int) {
	was, is := before.Rules, after.Rules
	cure := fmt.Sprintf("Undo that, or make it version %d, with an Upgrade from the type as it was.", current+1)
	if is.Version < current {
		cure = fmt.Sprintf("Stored events of version %d do not change, so declare it as it was.", is.Version)
	}
	if is.Encrypted && !was.Encrypted {
		c.broke("%s: encryption is now required, so stored plain events are refused, and a reader without the keys fails. "+
			"Give every reader the keys, encrypt, and let the plain events drain first.", subject)
	}
	if is.Strict && !was.Strict || is.Validated && !was.Validated {
		c.note("%s is now strict or validated. Stored events that do not fit will go to dead letters.", subject)
	}
	switch {
	case (was.Protobuf == "") != (is.Protobuf == ""):
		c.broke("%s: the codec changed from %s to %s. %s", subject, before.codec(), after.codec(), cure)
		return
	case was.Protobuf != is.Protobuf:
		c.note("%s is now written as %s. Readers that do not use package protobuf must learn that form first.", subject, after.codec())
	case before.ContentType != after.ContentType:
		c.broke("%s: the content type changed from %q to %q. %s", subject, before.ContentType, after.ContentType, cure)
		return
	}
	d := fieldDiff{
		before: c.before, after: c.after, seen: map[[2]*outline.Schema]bool{},
		strict:   was.Strict && is.Version == current, // nothing writes an older version
		byName:   was.Protobuf != outline.Binary || is.Protobuf != outline.Binary,
		byNumber: was.Protobuf == outline.Binary || is.Protobuf == outline.Binary,
	}
	d.compare("", before.Payload, after.Payload, false)
	for _, text := range d.breaks {
		c.broke("%s: %s. %s", subject, text, cure)
	}
	for _, text := range d.additions {
		c.note("%s: %s is new.", subject, text)
	}
	c.err = cmp.Or(c.err, d.err)
}

func (m message) codec() string {
	switch {
	case m.Rules.Protobuf != "":
		return "protobuf's " + m.Rules.Protobuf + " form"
	case m.ContentType != "":
		return m.ContentType
	}
	return "a custom one"
}
