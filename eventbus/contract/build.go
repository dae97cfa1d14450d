package contract

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/outline"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/transport"
)

// builder fills in a document.
type builder struct {
	document
	definitions outline.Definitions
	channelKeys map[place]string
}

// place is a topic, or the replies to its requests.
type place struct {
	topic   string
	replies bool
}

func (c Contract) document() (*document, error) {
	if c.err != nil {
		return nil, c.err
	}
	if c.service == "" {
		return nil, errors.New("the Contract is the zero value; make it with New")
	}
	b := &builder{channelKeys: map[place]string{}}
	b.AsyncAPI, b.Format, b.Info.Title, b.Info.Version = "3.0.0", format, c.service, c.version
	b.Channels, b.Operations = map[string]channel{}, map[string]operation{}
	// Names are given out in this order, so that it does not matter in which the topics were listed.
	for _, u := range slices.SortedStableFunc(slices.Values(c.uses), func(a, b use) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(b.action, a.action), cmp.Compare(a.Group, b.Group))
	}) {
		if err := b.add(u); err != nil {
			return nil, fmt.Errorf("topic %q: %w", u.Topic, err)
		}
	}
	b.Components.Schemas = b.definitions.Schemas
	return &b.document, nil
}

func (b *builder) add(u use) (err error) {
	if err := cmp.Or(u.schema.Err, transport.ValidatePattern(u.Topic)); err != nil {
		return err
	}
	if u.action == send && strings.ContainsAny(u.Topic, "*#") {
		return errors.New("it is a pattern, which can be subscribed to but not published")
	}
	op := operation{Action: u.action, Summary: u.summary(), Role: u.role}
	if op.traffic, err = b.traffic(place{topic: u.Topic}, u.schema, u.action == receive); err != nil {
		return err
	}
	if u.schema.Output != nil {
		reply, err := b.traffic(place{u.Topic, true}, *u.schema.Output, u.action == send)
		if err != nil {
			return fmt.Errorf("its reply: %w", err)
		}
		op.Reply = &reply
	}
	name := u.action + "." + op.Channel.key()
	if u.Group != "" && !strings.HasSuffix(u.Group, "@"+u.Topic) {
		name += ".in." + u.Group
	}
	put(b.Operations, name, op)
	return nil
}

func (u use) summary() string {
	verb := "Handles"
	switch {
	case u.action == send && u.schema.Output != nil:
		return "Requests " + u.Topic + "."
	case u.action == send:
		return "Publishes " + u.Topic + "."
	case u.schema.Output != nil:
		verb = "Answers"
	}
	if u.Group == "" {
		return fmt.Sprintf("%s %s while it is connected, in no group.", verb, u.Topic)
	}
	return fmt.Sprintf("%s %s in the group %s.", verb, u.Topic, u.Group)
}

// put adds v to all under a key made of name, unless it is there already, and returns the key.
func put[V any](all map[string]V, name string, v V) string {
	for key, other := range all {
		if reflect.DeepEqual(other, v) {
			return key
		}
	}
	key := outline.Key(name, all)
	all[key] = v
	return key
}

// traffic adds each version of s to the channel of p. A reader takes all of them, and a writer sends the current one.
func (b *builder) traffic(p place, s eventbus.Schema, reads bool) (traffic, error) {
	channelKey := b.channel(p)
	var keys []string
	for _, version := range append(slices.Clip(s.Older), s) {
		version.Encrypted = version.Encrypted || s.Encrypted
		m, err := b.message(version)
		if err != nil {
			return traffic{}, fmt.Errorf("version %d: %w", version.Version, err)
		}
		name := "v" + strconv.Itoa(version.Version)
		if m.Payload == nil {
			name = "untyped"
		} else if version.Version == s.Version {
			m.Rules.Upgrades = keys
		}
		keys = append([]string{put(b.Channels[channelKey].Messages, name, m)}, keys...)
	}
	if !reads {
		keys = keys[:1]
	}
	t := traffic{Channel: reference{"#/channels/" + channelKey}}
	for _, key := range keys {
		t.Messages = append(t.Messages, reference{t.Channel.Ref + "/messages/" + key})
	}
	return t, nil
}

func (b *builder) message(s eventbus.Schema) (message, error) {
	if s.Type == nil {
		return message{Description: "Any event. The handler is not typed."}, nil
	}
	body, err := b.body(s)
	m := message{ContentType: body.ContentType, Payload: body.Schema, Rules: rules{
		Version: s.Version, Protobuf: body.Protobuf, Keyed: s.Keyed, Strict: s.Strict, Validated: s.Validated, Encrypted: s.Encrypted,
	}}
	if s.Encrypted {
		m.Description = "The body is encrypted. The payload describes its plain text."
	}
	if s.Version > 1 {
		m.Headers = &headers{"object", map[string]constant{packing.VersionHeader: {strconv.Itoa(s.Version)}}, []string{packing.VersionHeader}}
	}
	return m, err
}

func (b *builder) body(s eventbus.Schema) (body outline.Body, err error) {
	w := walker{definitions: &b.definitions}
	switch codec := s.Codec.(type) {
	case nil:
		body = outline.Body{ContentType: "application/json", Schema: w.schema(s.Type, false)}
		return body, w.err
	case outline.Codec:
		return codec.Outline(&b.definitions)
	case interface{ ContentType() string }:
		body.ContentType = codec.ContentType()
	}
	w.hidden = true
	body.Schema = &outline.Schema{GoType: typeName(reflect.TypeOf(s.Codec)), GoFields: w.schema(s.Type, true)}
	return body, w.err
}

// channel returns the key of p's channel, which it adds if need be.
func (b *builder) channel(p place) string {
	if key, found := b.channelKeys[p]; found {
		return key
	}
	c, name := channel{Messages: map[string]message{}}, strings.NewReplacer("*", "any", "#", "all").Replace(p.topic)
	switch {
	case p.replies:
		name += ".reply"
		c.Description = "The replies to " + p.topic + ". Each goes to the reply address of its request."
	case strings.ContainsAny(p.topic, "{}?"): // an address has no way to escape them
		c.Description = "The topic " + p.topic + "."
	default:
		c.Address, c.Parameters = address(p.topic)
	}
	key := outline.Key(name, b.Channels)
	b.channelKeys[p], b.Channels[key] = key, c
	return key
}

// address returns a topic or pattern with a parameter in place of each wildcard.
func address(pattern string) (*string, map[string]parameter) {
	parameters, words := map[string]parameter{}, strings.Split(pattern, ".")
	for i, word := range words {
		name, description := "word", "One word: * in a pattern."
		if word == "#" {
			name, description = "words", "Any number of words, or none: # in a pattern."
		} else if word != "*" {
			continue
		}
		name = outline.Key(name, parameters)
		words[i], parameters[name] = "{"+name+"}", parameter{description}
	}
	return new(strings.Join(words, ".")), parameters
}
