package payload

import (
	"fmt"
	"strings"
)

// The value of the header that marks a packed event is a stored format. It has the steps in the order that they were
// taken, as in "zstd,aes-256-gcm=2027-01,stored".
const (
	encryptedStep = "aes-256-gcm="
	storedStep    = "stored"
	noSteps       = "none" // the plain body looked like a packed one
)

// steps are what was done to a body.
type steps struct {
	compression Compression
	keyID       string
	stored      bool
}

func (s steps) String() string {
	text := string(s.compression)
	add := func(step string) {
		if text != "" {
			text += ","
		}
		text += step
	}
	if s.keyID != "" {
		add(encryptedStep + s.keyID)
	}
	if s.stored {
		add(storedStep)
	}
	if text == "" {
		return noSteps
	}
	return text
}

func parseSteps(text string) (s steps, err error) {
	for step := range strings.SplitSeq(text, ",") {
		switch id, encrypted := strings.CutPrefix(step, encryptedStep); {
		case encrypted && isKeyID(id):
			s.keyID = id
		case step == storedStep:
			s.stored = true
		case Compression(step).known():
			s.compression = Compression(step)
		}
	}
	if s.String() != text {
		return s, fmt.Errorf("%w, or a newer release packed it: its steps are %.100q", ErrTampered, text)
	}
	return s, nil
}
