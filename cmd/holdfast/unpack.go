package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/payload"
)

const (
	// maxSearched is the largest body in which redaction looks for secrets. A larger one would be fetched only to be withheld.
	maxSearched = packing.MaxSearched

	// maxProblems is how many different reasons a run says for not unpacking an event.
	maxProblems = 10
)

// packed says how an event's body travels.
type packed struct {
	Steps string `json:"steps"`
	Bytes int    `json:"bytes,omitempty"` // of the plain body, if that is known
	Error string `json:"error,omitempty"` // why that is not shown
}

// String is empty for nil, which stands for an event that is not packed.
func (p *packed) String() string {
	if p == nil {
		return ""
	}
	text := cmp.Or(p.Steps, "unknown steps")
	if p.Bytes > 0 {
		text += "; " + counted(p.Bytes, "byte")
	}
	if p.Error != "" {
		text += "; " + p.Error
	}
	return text
}

// unpacking is the part of a screen that opens packed events.
type unpacking struct {
	flags  payloadFlags
	limit  transferLimit // unset, it is --timeout
	packer *payload.Packer
	said   map[string]bool

	saidUnsearched bool
}

// addPayloadFlags goes after addFlags, on a command that shows bodies.
func (s *screen) addPayloadFlags(cmd *cobra.Command) {
	s.unpacking.flags.addFlags(cmd)
	setPolicy := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := setPolicy(cmd, args); err != nil {
			return err
		}
		limit := cmp.Or(s.unpacking.limit, transferLimit{"--timeout", s.app.timeout})
		if limit.value < 0 {
			return fmt.Errorf("%s is %v; it cannot be negative", limit.flag, limit.value)
		}
		s.unpacking.said = map[string]bool{}
		s.unpacking.packer, err = s.app.newUnpacker(cmd.Context(), s.unpacking.flags, limit)
		return err
	}
}

// unpack returns m as a handler would get it, and how it was packed. If that fails, it returns m and the reason.
func (s *screen) unpack(ctx context.Context, m *eventbus.Message) (*eventbus.Message, *packed) {
	if !packing.LooksPacked(m) {
		return m, nil
	}
	p := &packed{Steps: m.Headers[packing.StepsHeader], Bytes: packing.Growth(m)}
	if p.Bytes > maxSearched && !s.raw {
		p.Error = fmt.Sprintf("a body over %d MiB cannot be searched for secrets", maxSearched>>20)
		if s.rawFlag != "" {
			p.Error += "; " + s.rawFlag + " shows it"
		}
		return m, p
	}
	plain, err := s.unpacking.packer.Unpack(ctx, m)
	if err != nil {
		p.Error = unpackProblem(err)
		return m, p
	}
	plain = packing.Without(plain, packing.PrivateHeader) // whoever gave the keys asked to see it
	plain.ID, plain.Topic = m.ID, m.Topic
	return plain, p
}

// view is redact for an event whose body is to be printed. It unpacks the body, or puts a description in its place.
func (s *screen) view(ctx context.Context, m *eventbus.Message, about string) (*eventbus.Message, string, *packed) {
	m, p := s.unpack(ctx, m)
	m, about = s.redact(m, about)
	if p == nil || p.Error == "" {
		s.explainWithheld(m)
		return m, about, p
	}
	s.explainPacked(ctx, m.ID, p)
	if !s.raw || !s.json { // those two promise the exact bytes
		m = new(*m)
		m.Body = []byte(p.placeholder())
	}
	return m, about, p
}

func (p *packed) placeholder() string {
	return fmt.Sprintf("[packed: %s]", &packed{Steps: p.Steps, Bytes: p.Bytes})
}

// explainPacked says each reason once.
func (s *screen) explainPacked(ctx context.Context, id string, p *packed) {
	said := s.unpacking.said
	if said[p.Error] || len(said) == maxProblems || errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	said[p.Error] = true
	s.app.console.say("the body of event %q is not shown: %s", id, p.Error)
	if len(said) == maxProblems {
		s.app.console.say("further reasons for not showing a body are left out; --json has each event's")
	}
}

// explainUnsearched speaks once, for a listing that shows causes without bodies.
func (s *screen) explainUnsearched(ctx context.Context, id string, p *packed) {
	if !s.unpacking.saidUnsearched && ctx.Err() == nil {
		s.unpacking.saidUnsearched = true
		s.app.console.say("a cause may quote a field that you asked to hide, since the body of event %q cannot be searched: %s", id, p.Error)
	}
}
