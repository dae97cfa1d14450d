package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/buffer"
)

// An event is named by its line. Several JSON values can begin on one line, so from the second on their IDs and
// messages have the value's number too.

// fromHere names the input that starts with l.
func (l line) fromHere() string {
	if l.nth > 1 {
		return fmt.Sprintf("from value %d of line %d on", l.nth, l.number)
	}
	return fmt.Sprintf("from line %d on", l.number)
}

// afterHere names the input that follows l.
func (l line) afterHere() string {
	if l.nth > 0 {
		return fmt.Sprintf("after value %d of line %d", l.nth, l.number)
	}
	return line{number: l.number + 1}.fromHere()
}

func (p *publisher) eventID(l line) string {
	id := p.failures.eventID(l.number)
	if l.nth > 1 {
		id += "." + strconv.FormatInt(l.nth, 10)
	}
	return id
}

func (p *publisher) fail(l line, cause string) {
	if l.nth > 1 {
		cause = fmt.Sprintf("value %d: %s", l.nth, cause)
	}
	p.failures.add(l.number, cause)
}

func (p *publisher) dropped(d buffer.Drop) {
	var l line
	place, ours := strings.CutPrefix(d.Message.ID, p.failures.idPrefix)
	switch _, _ = fmt.Sscanf(place, "%d.%d", &l.number, &l.nth); { // most have no second number
	case !ours:
		p.failures.addSpooled(d)
	case d.Reason != buffer.Closed:
		p.fail(l, d.Err.Error())
	case d.MayHaveArrived:
		p.fail(l, mayHaveArrived)
	default:
		p.fail(l, "not sent")
	}
}
