package contract

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/holdfast/holdfast/internal/core/outline"
)

// format is the version of what a document holds beyond AsyncAPI. A committed document is a stored format.
const format = 1

// document is the part of AsyncAPI 3.0 that a contract uses. What AsyncAPI has no field for is under "x-holdfast".
type document struct {
	AsyncAPI string `json:"asyncapi"`
	Format   int    `json:"x-holdfast-format"`
	Info     struct {
		Title   string `json:"title"`
		Version string `json:"version"`
	} `json:"info"`
	Channels   map[string]channel   `json:"channels"`
	Operations map[string]operation `json:"operations"`
	Components struct {
		Schemas map[string]*outline.Schema `json:"schemas,omitempty"`
	} `json:"components"`
}

type channel struct {
	Address     *string              `json:"address"`
	Description string               `json:"description,omitempty"`
	Parameters  map[string]parameter `json:"parameters,omitempty"`
	Messages    map[string]message   `json:"messages"`
}

type parameter struct {
	Description string `json:"description"`
}

// message is one schema version of a topic. An untyped one has no payload.
type message struct {
	Description string          `json:"description,omitempty"`
	ContentType string          `json:"contentType,omitempty"`
	Headers     *headers        `json:"headers,omitempty"`
	Payload     *outline.Schema `json:"payload,omitempty"`
	Rules       rules           `json:"x-holdfast,omitzero"`
}

// headers is the JSON Schema of headers whose values are fixed.
type headers struct {
	Type       string              `json:"type"`
	Properties map[string]constant `json:"properties"`
	Required   []string            `json:"required"`
}

type constant struct {
	Const string `json:"const"`
}

type rules struct {
	Version   int      `json:"version"`
	Upgrades  []string `json:"upgrades,omitempty"` // the keys of older messages in the same channel
	Protobuf  string   `json:"protobuf,omitempty"`
	Keyed     bool     `json:"keyed,omitempty"`
	Strict    bool     `json:"strict,omitempty"`
	Validated bool     `json:"validated,omitempty"`
	Encrypted bool     `json:"encrypted,omitempty"`
}

type operation struct {
	Action  string `json:"action"`
	Summary string `json:"summary"`
	traffic
	Reply *traffic `json:"reply,omitempty"`
	Role  role     `json:"x-holdfast"`
}

// traffic is the messages of a channel that go one way. The current version is the first.
type traffic struct {
	Channel  reference   `json:"channel"`
	Messages []reference `json:"messages"`
}

// role tells a service's operations apart. An ephemeral subscription has no group.
type role struct {
	Topic   string `json:"topic"`
	Group   string `json:"group,omitempty"`
	Ordered bool   `json:"ordered,omitempty"`
}

type reference struct {
	Ref string `json:"$ref"`
}

// key returns the last step of the reference.
func (r reference) key() string { return r.Ref[strings.LastIndex(r.Ref, "/")+1:] }

func (d *document) encode() ([]byte, error) {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	e.SetIndent("", "  ")
	err := e.Encode(d)
	return text.Bytes(), err
}

// versions returns the messages of every version that t's declaration has, with the current one first. It returns nil if
// the document lacks one of them.
func (d *document) versions(t traffic) []message {
	if len(t.Messages) == 0 {
		return nil
	}
	var all []message
	messages := d.Channels[t.Channel.key()].Messages
	current := t.Messages[0].key()
	for _, key := range append([]string{current}, messages[current].Rules.Upgrades...) {
		m, found := messages[key]
		if !found || (m.Payload == nil) != (m.Rules.Version == 0) {
			return nil
		}
		all = append(all, m)
	}
	return all
}
