package transport

import "context"

// Examiner is a transport that package eventbus/doctor can examine in full.
type Examiner interface {
	// Examine prepares one examination. It does no I/O. managementURL is where the broker's settings can be
	// read, if its own protocol does not show them; it may be empty, and no error quotes it.
	Examine(managementURL string) (*Exam, error)
}

// Exam is what only a transport can do in an examination. Nothing in it changes the transport's own namespace.
// The doctor calls its functions one at a time, in this order, and each returns by ctx's deadline.
type Exam struct {
	// Namespace is the transport's own, and ScratchNamespace is a new one that nobody else uses.
	Namespace, ScratchNamespace string

	// Scratch has the same broker and settings, in ScratchNamespace. Its events reach no object of the user's.
	Scratch Transport

	// Login connects, and makes nothing.
	Login func(ctx context.Context) error

	// Review judges the broker's settings for Namespace, and says which of them it could not see. If it has
	// a finding for the check "scratch", that says why Scratch must not be used.
	Review func(ctx context.Context) []Finding

	// Explain adds the likely setting and its cure to f, which is about err. It may lower the verdict to
	// [Unseen] if only the scratch namespace is affected.
	Explain func(f *Finding, err error)

	// Remove deletes all that was made in ScratchNamespace, once Scratch is closed. It returns what may be left, and why.
	Remove func(ctx context.Context) (left []string, err error)
}

// Finding is the result of one check. Its texts may quote the broker, so escape them for where they are shown.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`

	// Setting is the setting that causes it, or is likely to, under the broker's own name for it.
	Setting string `json:"setting,omitempty"`
	Cure    string `json:"cure,omitempty"`
}

// Verdict is how a check came out.
type Verdict string

// The verdicts.
const (
	Passed     Verdict = "ok"
	Noted      Verdict = "note"        // a limit or a risk that Holdfast copes with, or reports
	NotOffered Verdict = "not offered" // the transport has no such path
	Unseen     Verdict = "unseen"      // it could not be checked
	Failed     Verdict = "failed"
)
