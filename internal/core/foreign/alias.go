package foreign

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/transport"
)

// The broker keeps a dead letter as it came. If its handler knew it by another ID, key or topic, the cause begins with
// those. This is a stored format.
const (
	aliasLead = "handled as id "
	aliasForm = aliasLead + "%q, key %q, topic %q"

	// maxAlias leaves room for the cause in the shortest that a transport keeps.
	maxAlias = 500
)

// Names are what an event is known by.
type Names struct{ ID, Key, Topic string }

// NamesOf returns m's.
func NamesOf(m *transport.Message) Names { return Names{m.ID, m.Key, m.Topic} }

// Cause returns the cause to store for an event that came as one thing and was handled as another.
func Cause(came, handled Names, cause string) string {
	if came == handled && !strings.HasPrefix(cause, aliasLead) {
		return cause
	}
	alias := fmt.Sprintf(aliasForm, handled.ID, handled.Key, handled.Topic)
	if len(alias) > maxAlias {
		alias = fmt.Sprintf(aliasForm, "", "", "")
	}
	return alias + ": " + cause
}

// Recall undoes [Cause], and gives d the names that it was handled under.
func Recall(d *transport.Dead) {
	var n Names
	if !strings.HasPrefix(d.Cause, aliasLead) {
		return
	}
	_, _ = fmt.Sscanf(d.Cause, aliasForm, &n.ID, &n.Key, &n.Topic) // if it fails, the prefix is not found
	cause, found := strings.CutPrefix(d.Cause, fmt.Sprintf(aliasForm+": ", n.ID, n.Key, n.Topic))
	if found {
		d.Cause = cause
		n.Give(d.Message)
	}
}

// Give gives m those of the names that are set. See [Replace].
func (n Names) Give(m *transport.Message) {
	Replace(m, &m.ID, "id", n.ID)
	Replace(m, &m.Key, "key", n.Key)
	Replace(m, &m.Topic, "topic", n.Topic)
}
