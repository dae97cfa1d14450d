package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

// originals is how a screen finds the body of a packed event in the event log, which has it only in the encrypted original.
type originals struct {
	keyFile string
	reader  *eventlog.Reader
	noKeys  error
}

func addLogKeyFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().Var((*nameFlag)(file), "key-file", "the `file` of the event log's keys (or set "+keysVariable+" to the keys)")
}

// addRecordFlags is addFlags for a command that shows the event log's records.
func (s *screen) addRecordFlags(cmd *cobra.Command) {
	s.addFlags(cmd)
	s.addPayloadFlags(cmd)
	addLogKeyFlag(cmd, &s.originals.keyFile)
}

// withLog is [app.withLog], with the log's keys if there are any.
func (s *screen) withLog(ctx context.Context, f tableFlags, use func(context.Context, *progress, *eventlog.Reader) error) error {
	keys, err := s.app.readKeys(s.originals.keyFile)
	if s.originals.noKeys = err; err != nil && s.originals.keyFile != "" {
		return err
	}
	return s.app.withLog(ctx, f, keys, func(ctx context.Context, p *progress, reader *eventlog.Reader) error {
		s.originals.reader = reader
		return use(ctx, p, reader)
	})
}

// viewRecord redacts a record whose body is to be printed.
func (s *screen) viewRecord(ctx context.Context, r eventlog.Record) (eventlog.Record, *packed) {
	steps := r.Headers[packing.StepsHeader]
	if r = s.viewer().Record(r); steps == "" {
		return r, nil
	}
	err := s.originals.noKeys
	if r.KeyID == "" {
		err = errors.New("the log has a packed body only in an original, and kept none")
	}
	if err == nil {
		m, readErr := s.originals.reader.Original(ctx, eventlog.Ref{Seq: r.Seq})
		if err = readErr; err == nil {
			m, text, p := s.view(ctx, m, r.Error)
			r.ContentType, r.Headers, r.Body, r.Error, r.Cut = m.ContentType, m.Headers, string(m.Body), text, false
			return r, p
		}
	}
	p := &packed{Steps: steps, Error: err.Error()}
	s.explainPacked(ctx, r.ID, p)
	r.Body = p.placeholder()
	return r, p
}

// briefRecord redacts a record whose error is to be printed without its body. It unpacks the body only for
// this run's own names, whose values the service did not know to hide in the error.
func (s *screen) briefRecord(ctx context.Context, r eventlog.Record) eventlog.Record {
	if len(s.policy.Fields) == 0 || r.Error == "" {
		return s.viewer().Record(r)
	}
	r, _ = s.viewRecord(ctx, r)
	return r
}
