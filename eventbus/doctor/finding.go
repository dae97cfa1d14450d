package doctor

import "github.com/holdfast/holdfast/internal/core/exam"

// Finding is the result of one check. Its texts may quote the broker, so escape them for where they are shown.
type Finding struct {
	// Check is the name of the check, such as "login" or "retry". One check may have several findings.
	Check string `json:"check"`

	// Status is the result of the check.
	Status Status `json:"status"`

	// Detail says what was found.
	Detail string `json:"detail"`

	// Setting is the setting that causes it, or is likely to, under the broker's own name for it.
	Setting string `json:"setting,omitempty"`

	// Fix says what to do about it, if the doctor knows.
	Fix string `json:"fix,omitempty"`
}

// Status is the result of a check.
type Status string

// The statuses.
const (
	OK          Status = "ok"          // the check passed
	Note        Status = "note"        // there is a limit or a risk that Holdfast copes with, or reports
	Unsupported Status = "unsupported" // the transport does not have the feature
	Unchecked   Status = "unchecked"   // the doctor could not check it
	Failed      Status = "failed"      // a guarantee is broken, or the doctor could not delete what it made
)

func export(found []exam.Finding) (all []Finding) {
	for _, f := range found {
		all = append(all, Finding{Check: f.Check, Status: Status(f.Status), Detail: f.Detail, Setting: f.Setting, Fix: f.Fix})
	}
	return all
}
