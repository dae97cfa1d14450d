package kafka

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/transport"
)

const maxGroupID = 1024

var familyForm = regexp.MustCompile(`^[A-Za-z0-9-]+([._][A-Za-z0-9-]+)*$`)

func (n names) checkFamilies() error {
	if len(n.families) > maxFamilies {
		return fmt.Errorf("there are %d Families and Existing; the limit is %d", len(n.families), maxFamilies)
	}
	var errs []error
	counts := map[bool]int{}
	for i, f := range n.families {
		if err := n.checkFamily(f, n.families[:i]); err != nil {
			field := map[bool]string{false: "Families", true: "Existing"}[f.existing]
			errs = append(errs, fmt.Errorf("in %s[%d]: %w", field, counts[f.existing], err))
		}
		counts[f.existing]++
	}
	return errors.Join(errs...)
}

func (n names) checkFamily(f family, earlier []family) error {
	if err := transport.ValidatePattern(f.Pattern); err != nil {
		return err
	}
	switch room := maxName - len(n.prefix); {
	case !f.existing && (!familyForm.MatchString(f.Topic) || len(f.Topic) > room):
		return fmt.Errorf(`the Topic %.255q must be at most %d letters, digits and "-", with single "." or "_" between them`, f.Topic, room)
	case f.existing && !isLegal(f.Topic):
		return fmt.Errorf(`the Topic %.255q must be at most %d letters, digits, ".", "_" and "-"`, f.Topic, maxName)
	case f.existing && (slices.Contains(internalTopics, f.Topic) || strings.HasPrefix(f.Topic, n.namespace+"__") && !strings.HasPrefix(f.Topic, n.namespace+"__topic.")):
		return fmt.Errorf("the Topic %q is Kafka's or the namespace's own, and holds no events", f.Topic)
	case slices.ContainsFunc(earlier, func(g family) bool { return g.name != f.name && collide(g.name, f.name) }):
		return fmt.Errorf(`the Topic %q differs from an earlier one only in "." and "_", which Kafka refuses`, f.Topic)
	case slices.ContainsFunc(earlier, func(g family) bool { return g.name == f.name && g.existing != f.existing }):
		return fmt.Errorf("the Topic %q is in Existing too", f.Topic)
	}
	return nil
}

func checkGroupIDs(ids map[string]string) error {
	groups := map[string]string{}
	for _, group := range slices.Sorted(maps.Keys(ids)) {
		id := ids[group]
		if id == "" || len(id) > maxGroupID {
			return fmt.Errorf("GroupIDs[%.255q] has %d bytes; it needs from 1 to %d", group, len(id), maxGroupID)
		}
		if other, taken := groups[id]; taken {
			return fmt.Errorf("GroupIDs gives %q to both %.255q and %.255q", id, other, group)
		}
		groups[id] = group
	}
	return nil
}
