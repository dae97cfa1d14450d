package eventbus

import (
	"fmt"
	"regexp"
	"time"
)

// So many changes of an outage's cause are logged at once. Each later one waits for causePause.
const (
	promptCauses = 5
	causePause   = time.Minute
)

// numbers are ports, addresses and times, which differ between two failures of one kind.
var numbers = regexp.MustCompile(`[0-9]+`)

// causeLog chooses which causes of one outage are worth a line in the log.
type causeLog struct {
	kind    string // of the last one that was logged
	at      time.Time
	changes int
}

// begin notes the first cause of an outage, which is always logged.
func (l *causeLog) begin(cause error) { *l = causeLog{kind: kindOf(cause), at: time.Now()} }

// admit reports whether to log a later cause.
func (l *causeLog) admit(cause error) bool {
	kind := kindOf(cause)
	if kind == l.kind || l.changes >= promptCauses && time.Since(l.at) < causePause {
		return false
	}
	*l = causeLog{kind, time.Now(), l.changes + 1}
	return true
}

func kindOf(cause error) string { return numbers.ReplaceAllString(fmt.Sprint(cause), "0") }
