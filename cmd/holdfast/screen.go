package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/middleware/redact"
)

const redactVariable = "HOLDFAST_REDACT"

// screen is the way by which events reach standard output. It hides their secrets, unless it is raw.
type screen struct {
	*printer
	app       *app
	policy    redact.Policy
	json, raw bool
	rawFlag   string // how to see a withheld body, if there is a way
	saidRaw   bool
	unpacking unpacking
	originals originals
}

func (a *app) newScreen() *screen { return &screen{printer: newPrinter(a.stdout), app: a} }

func (s *screen) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.json, "json", false, "print one JSON object a line, with all its fields")
}

func (s *screen) addFlags(cmd *cobra.Command) {
	s.addJSONFlag(cmd)
	s.addRedactFlag(cmd)
}

func (s *screen) addRedactFlag(cmd *cobra.Command) {
	var names []string
	cmd.Flags().StringArrayVar(&names, "redact", nil, "also hide the fields of this `name`; repeat it for more (or set "+redactVariable+")")
	cmd.PreRunE = func(*cobra.Command, []string) error { return s.setPolicy(names) }
}

func (s *screen) addRawFlag(cmd *cobra.Command) {
	s.rawFlag = "--raw"
	cmd.Flags().BoolVar(&s.raw, "raw", false, "hide nothing, not even passwords; with --json, print the exact bytes")
}

// setPolicy is strict about lists, because a policy ignores punctuation: two names that it took for one would
// hide neither.
func (s *screen) setPolicy(flags []string) error {
	if s.raw && len(flags) > 0 {
		return errors.New("--raw hides nothing, so it cannot go with --redact")
	}
	s.policy.Fields = splitNames(s.app.getenv(redactVariable))
	for _, name := range s.policy.Fields {
		if len(strings.Fields(name)) > 1 {
			return fmt.Errorf("%s has %q, which may be one name or several; put commas between names, and _ between words", redactVariable, name)
		}
	}
	for _, list := range flags {
		names := splitNames(list)
		if len(names) == 0 {
			return errors.New("--redact is empty")
		}
		s.policy.Fields = append(s.policy.Fields, names...)
	}
	if err := s.policy.Validate(); err != nil {
		return fmt.Errorf("--redact or %s: %w", redactVariable, err)
	}
	return nil
}

func splitNames(list string) (names []string) {
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return strings.ContainsRune(",;\r\n", r) }) {
		if name = strings.TrimSpace(name); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// redact returns what may be shown of an event, and of a cause or an error that may quote it.
func (s *screen) redact(m *eventbus.Message, about string) (*eventbus.Message, string) {
	if s.raw {
		return m, about
	}
	return s.viewer().Event(m, about)
}

func (s *screen) viewer() ops.Viewer { return ops.Viewer{Policy: s.policy} }

// explainWithheld is called with a redacted event whose body is to be printed. It speaks once.
func (s *screen) explainWithheld(shown *eventbus.Message) {
	if !s.raw && s.rawFlag != "" && !s.saidRaw && string(shown.Body) == redact.Withheld {
		s.app.console.say("a body that is not a JSON object, an array or a form is withheld, since it may hold a secret; %s shows it", s.rawFlag)
		s.saidRaw = true
	}
}
