package exam

import (
	"context"

	"github.com/holdfast/holdfast/transport"
)

// Examiner is the [transport.Admin] of a transport that package doctor can examine in full. It is found through
// [transport.Capabilities], so that a wrapper which embeds the transport keeps it.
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
	Scratch transport.Transport

	// Login connects, and makes nothing.
	Login func(ctx context.Context) error

	// Review judges the broker's settings for Namespace, and says which of them it could not see. If it has
	// a finding for the check "scratch", that says why Scratch must not be used.
	Review func(ctx context.Context) []Finding

	// Explain adds the likely setting and its fix to f, which is about err. It may lower the status to
	// [Unchecked] if only the scratch namespace is affected.
	Explain func(f *Finding, err error)

	// Remove deletes all that was made in ScratchNamespace, once Scratch is closed. It returns what may be left, and why.
	Remove func(ctx context.Context) (left []string, err error)
}

// Finding is the result of one check. Package doctor has its public form, and describes the fields.
type Finding struct {
	Check                string
	Status               Status
	Detail, Setting, Fix string
}

// Status is how a check came out. Package doctor has constants with the same values, and describes them.
type Status string

// The statuses.
const (
	OK          Status = "ok"
	Note        Status = "note"
	Unsupported Status = "unsupported"
	Unchecked   Status = "unchecked"
	Failed      Status = "failed"
)
