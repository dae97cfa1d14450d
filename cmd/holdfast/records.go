package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/middleware/eventlog"
)

type jsonRecord struct {
	Record        int64             `json:"record"`
	Time          time.Time         `json:"time"`
	TookSeconds   float64           `json:"took_seconds"`
	Outcome       eventlog.Outcome  `json:"outcome"`
	Error         string            `json:"error,omitempty"`
	Service       string            `json:"service,omitempty"`
	Group         string            `json:"group,omitempty"`
	Attempt       int               `json:"attempt,omitempty"`
	ID            string            `json:"id,omitempty"`
	Topic         string            `json:"topic"`
	Key           string            `json:"key,omitempty"`
	Source        string            `json:"source,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	CausationID   string            `json:"causation_id,omitempty"`
	ContentType   string            `json:"content_type,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	Body          string            `json:"body"`
	BodyBytes     int               `json:"body_bytes"`
	Cut           bool              `json:"cut,omitempty"`
	KeyID         string            `json:"key_id,omitempty"`
	Payload       *packed           `json:"payload,omitempty"`
}

func (s *screen) jsonRecord(ctx context.Context, r eventlog.Record) jsonRecord {
	r, p := s.viewRecord(ctx, r)
	return jsonRecord{
		Record: r.Seq, Time: r.Time.UTC(), TookSeconds: r.Took.Seconds(), Outcome: r.Outcome, Error: r.Error,
		Service: r.Service, Group: r.Group, Attempt: r.Attempt, ID: r.ID, Topic: r.Topic, Key: r.Key, Source: r.Source,
		CorrelationID: r.CorrelationID, CausationID: r.CausationID, ContentType: r.ContentType,
		Headers: r.Headers, Body: r.Body, BodyBytes: r.BodyBytes, Cut: r.Cut, KeyID: r.KeyID, Payload: p,
	}
}

func (s *screen) listRecord(ctx context.Context, r eventlog.Record) error {
	if s.json {
		return s.object(s.jsonRecord(ctx, r))
	}
	r = s.briefRecord(ctx, r)
	return s.row([]field{
		{"time", formatTime(r.Time)}, {"id", r.ID}, {"topic", r.Topic}, {"key", r.Key}, {"service", r.Service},
		{"group", r.Group}, {"attempt", formatNumber(r.Attempt)}, {"outcome", string(r.Outcome)}, {"error", shorten(r.Error)},
	})
}

func (s *screen) showRecord(ctx context.Context, r eventlog.Record) error {
	if s.json {
		return s.object(s.jsonRecord(ctx, r))
	}
	r, p := s.viewRecord(ctx, r)
	size, original := counted(r.BodyBytes, "byte"), "not kept"
	if r.Cut {
		size += "; the log left out some of the headers or body"
	}
	if r.KeyID != "" {
		original = "encrypted with key " + r.KeyID
	}
	return s.describe(slices.Concat([]field{
		{"record", strconv.FormatInt(r.Seq, 10)}, {"time", formatTime(r.Time)}, {"took", r.Took.String()},
		{"outcome", string(r.Outcome)}, {"error", r.Error},
		{"service", r.Service}, {"group", r.Group}, {"attempt", formatNumber(r.Attempt)},
		{"id", r.ID}, {"topic", r.Topic}, {"key", r.Key}, {"source", r.Source},
		{"correlation id", r.CorrelationID}, {"causation id", r.CausationID}, {"content type", r.ContentType}, {"payload", p.String()},
	}, headerFields(r.Headers), []field{{"body", r.Body}, {"size", size}, {"original", original}}))
}
