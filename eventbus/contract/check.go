package contract

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// T is the part of [testing.TB] that [Contract.Check] uses.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Logf(format string, args ...any)
}

// The environment variable that Check reads, and its values.
const (
	variable = "HOLDFAST_CONTRACT"

	update, exact, acceptPrefix = "update", "exact", "accept:"
)

// Check compares the contract with the document that is committed at path. It fails the test if a change
// would break a reader or a stored event, and names the topic, the field and the fix. A compatible change
// passes, and is logged.
//
// The environment variable HOLDFAST_CONTRACT changes that:
//
//   - "update" writes the file, unless a change is breaking.
//   - "accept:TOPIC,TOPIC" writes it in spite of the breaking changes to those topics.
//   - "exact" also fails on a compatible change. Use it in CI, since only what the file records is protected.
func (c Contract) Check(t T, path string) {
	t.Helper()
	switch report, err := c.check(path, os.Getenv(variable)); {
	case err != nil:
		t.Errorf("contract: %v", err)
	case report != "":
		t.Logf("contract: %s", report)
	}
}

func (c Contract) check(path, mode string) (report string, err error) {
	writes := mode == update || strings.HasPrefix(mode, acceptPrefix)
	if !writes && mode != "" && mode != exact {
		return "", fmt.Errorf("%s is %q; it must be %s, %s or %sTOPIC", variable, mode, update, exact, acceptPrefix)
	}
	today, err := c.document()
	if err != nil {
		return "", err
	}
	text, err := today.encode()
	if err != nil {
		return "", err
	}
	var findings []finding
	committed, err := load(path)
	if err == nil {
		findings, err = compare(committed, today)
	}
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && !writes:
		return "", fmt.Errorf("%s does not exist. Run this test with %s=%s, and commit the file", path, variable, update)
	case missing:
	case err != nil:
		return "", fmt.Errorf("cannot use %s: %w. Restore it from version control", path, err)
	default:
		if recorded, err := committed.encode(); err == nil && bytes.Equal(recorded, text) {
			return "", nil
		}
	}
	if err := refuse(path, findings, mode); err != nil {
		return "", err
	}
	if writes {
		return "wrote " + path + list(findings), save(path, text)
	}
	report = fmt.Sprintf("%s is out of date. No change is breaking, but the later removal of what it does not record would go unnoticed. "+
		"Run this test with %s=%s, and commit the file.%s", path, variable, update, list(findings))
	if mode == exact {
		return "", errors.New(report)
	}
	return report, nil
}

// refuse returns an error that lists the breaking changes which mode does not accept.
func refuse(path string, findings []finding, mode string) error {
	accepted, accepts := strings.CutPrefix(mode, acceptPrefix)
	var breaks []finding
	var topics []string
	for _, f := range findings {
		if !f.breaks {
			continue
		}
		if topics = append(topics, f.topic); !accepts || !strings.Contains(","+accepted+",", ","+f.topic+",") {
			breaks = append(breaks, f)
		}
	}
	if len(breaks) == 0 {
		return nil
	}
	return fmt.Errorf("these changes break what %s records:%s\nIf no reader and no stored event depends on that any more, run this test with %s=%s%s",
		path, list(breaks), variable, acceptPrefix, strings.Join(slices.Compact(topics), ","))
}

func list(findings []finding) string {
	var text strings.Builder
	for _, f := range findings {
		text.WriteString("\n- " + f.text)
	}
	return text.String()
}
