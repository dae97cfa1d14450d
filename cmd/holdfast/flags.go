package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/ops"
)

// nameFlag refuses to be empty: a script's unset variable must not widen a filter.
type nameFlag string

func (f *nameFlag) Type() string   { return "string" }
func (f *nameFlag) String() string { return string(*f) }

func (f *nameFlag) Set(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("it is empty")
	case *f != "":
		return errors.New("the flag is given twice, and takes one value")
	}
	*f = nameFlag(text)
	return nil
}

type limitFlag int

func (f *limitFlag) Type() string   { return "int" }
func (f *limitFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *limitFlag) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 {
		return errors.New("it must be a whole number, 0 or more")
	}
	*f = limitFlag(n)
	return nil
}

// timeFlag is a time, or how long ago it was.
type timeFlag time.Time

func (f *timeFlag) Type() string   { return "time" }
func (f *timeFlag) String() string { return formatTime(time.Time(*f)) }

func (f *timeFlag) Set(text string) error {
	t, err := parseTime(strings.TrimSpace(text), time.Now())
	*f = timeFlag(t)
	return err
}

func addPeriodFlags(cmd *cobra.Command, what string, since, until *time.Time) {
	cmd.Flags().Var((*timeFlag)(since), "since", "only those "+what+" at or after this `time`: 2026-01-31T14:00Z, or an age such as 30m, 2h or 7d")
	cmd.Flags().Var((*timeFlag)(until), "until", "only those "+what+" before this `time`")
}

func checkPeriod(since, until time.Time) error {
	if !until.IsZero() && !until.After(since) {
		return fmt.Errorf("--until (%s) is not after --since (%s)", formatTime(until), formatTime(since))
	}
	return nil
}

func parseTime(text string, now time.Time) (time.Time, error) {
	if d, ok := ops.ParseAge(text); ok {
		return now.Add(-d), nil
	}

	stamp := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	stamp = strings.NewReplacer(" ", "", "UTC", "Z").Replace(stamp)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if t, err := time.Parse(layout+zone, stamp); err == nil && !t.IsZero() {
				return t, nil
			}
		}
		if t, err := time.Parse(layout, stamp); err == nil {
			return time.Time{}, fmt.Errorf("it has no time zone; write %s for UTC, or end it with an offset such as +02:00", t.Format(time.RFC3339))
		}
	}
	return time.Time{}, errors.New("it must be a time such as 2026-01-31T14:00Z, or an age such as 30m, 2h or 7d")
}

// parseIDs returns each ID once, in the order given.
func parseIDs(args []string) (ids []string, err error) {
	seen := map[string]bool{}
	for _, id := range args {
		if id == "" {
			return nil, errors.New("an ID is empty")
		}
		if !seen[id] {
			ids, seen[id] = append(ids, id), true
		}
	}
	return ids, nil
}
