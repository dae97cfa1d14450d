package ops

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// maxInflated is the largest compressed body that is opened to be shown.
const maxInflated = 1 << 20

// Fingerprint tells a dead letter from the others, and from the one that its event leaves if it fails again.
type Fingerprint [16]byte

// FingerprintOf is the same in every process. A short secret could be guessed from it, so show only that of a [Letter].
func FingerprintOf(d transport.Dead) Fingerprint {
	h, m := sha256.New(), d.Message
	fmt.Fprintf(h, "%q %q %q %q %d ", m.ID, m.Topic, m.Key, d.Cause, d.Time.UnixNano())
	h.Write(m.Body)
	return Fingerprint(h.Sum(nil))
}

func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// ParseFingerprint undoes [Fingerprint.String].
func ParseFingerprint(text string) (Fingerprint, error) {
	raw, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(raw) != len(Fingerprint{}) {
		return Fingerprint{}, fmt.Errorf("%.40q does not name a dead letter; the link may have been cut short", text)
	}
	return Fingerprint(raw), nil
}

// Letter is what may be shown of a dead letter.
type Letter struct {
	transport.Dead             // redacted
	Fingerprint    Fingerprint // of that

	// Unsearched says that its body could not be searched for the policy's own fields, whose values its cause may quote.
	Unsearched bool

	// Pattern is the cause with IDs and numbers folded, and CauseID names that.
	Pattern, CauseID string
}

// Viewer redacts. It has no key and no store, so it withholds a body that is encrypted or kept elsewhere.
type Viewer struct{ Policy redact.Policy }

// inflater can only undo compression. It is made on first use, because most commands never need its decoder.
var inflater = sync.OnceValue(func() *payload.Packer {
	p, _ := payload.New(payload.Config{MaxBytes: maxInflated}) // the settings are valid
	return p
})

// Letter returns what may be shown of d.
func (v Viewer) Letter(d transport.Dead) (l Letter) {
	l.Dead, l.Unsearched = v.Dead(d)
	l.Pattern, l.Fingerprint = fold(l.Cause, l.Message), FingerprintOf(l.Dead)
	l.CauseID = causeID(l.Pattern)
	return l
}

// Dead is [Viewer.Letter] for a caller that neither groups nor names dead letters.
func (v Viewer) Dead(d transport.Dead) (shown transport.Dead, unsearched bool) {
	m := d.Message
	if packing.LooksPacked(m) {
		if plain, err := inflater().Unpack(context.Background(), m); err == nil {
			m = plain
			m.ID, m.Topic = d.Message.ID, d.Message.Topic
		} else {
			unsearched = len(v.Policy.Fields) > 0
		}
	}
	d.Message, d.Cause = v.Event(m, d.Cause)
	return d, unsearched
}

// Event returns what may be shown of an event, and of a cause or an error that may quote it.
func (v Viewer) Event(m *transport.Message, about string) (*transport.Message, string) {
	shown, view := *m, v.Policy.View(m)
	shown.Headers, shown.Body = view.Headers, []byte(view.Body)
	return &shown, view.Text(about)
}

// Text hides what is labelled as a secret in text that is about no event.
func (v Viewer) Text(text string) string { return v.Policy.View(nil).Text(text) }

// Record applies the policy to a record of the event log, whose service may have hidden less.
func (v Viewer) Record(r eventlog.Record) eventlog.Record {
	m, text := v.Event(&transport.Message{ContentType: r.ContentType, Headers: r.Headers, Body: []byte(r.Body)}, r.Error)
	body := string(m.Body)
	if r.Cut && len(v.Policy.Fields) == 0 { // it no longer parses, but was searched for these names while it did
		body = v.Text(r.Body)
	}
	r.Headers, r.Body, r.Error = m.Headers, body, text
	return r
}
