package ops

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/transport"
)

// The bounds of a snapshot. Past the first two, dead letters are only counted by cause.
const (
	maxRows      = 250_000
	maxRowBytes  = 12 << 20 // compressed
	maxBodyBytes = 12 << 20 // compressed; a body that does not fit is fetched by the next scan if somebody asks for it

	// MaxShownBody is where a body is cut.
	MaxShownBody = 256 << 10

	maxCauseLength = 4000 // characters
	entryBytes     = 40
)

// Snapshot is a group's dead letters as one scan found them, redacted. It does not change.
type Snapshot struct {
	// At is when the scan began.
	At time.Time

	// Total is how many dead letters were read.
	Total int

	// Unsearched says that some are. See [Letter].
	Unsearched bool

	summary      Summary
	entries      []entry
	rows, bodies shelf
	latecomers   map[Fingerprint][]byte // the bodies that were asked for, past the bound
}

// entry has what most selections need, so that they open no block. Its row has the same number.
type entry struct {
	fingerprint Fingerprint
	seconds     int64 // of its death; with no pointer, the collector has nothing to scan
	nanos       int32
	cause, body int32 // -1 if there is none
}

func (e entry) time() time.Time { return time.Unix(e.seconds, int64(e.nanos)) }

// add keeps l's body, if there is room or it is wanted.
func (s *Snapshot) add(l Letter, wanted bool) {
	s.Total++
	s.Unsearched = s.Unsearched || l.Unsearched
	e := entry{fingerprint: l.Fingerprint, seconds: l.Time.Unix(), nanos: int32(l.Time.Nanosecond()), cause: int32(s.summary.add(l)), body: -1}
	if len(s.entries) == maxRows || s.rows.size >= maxRowBytes {
		return
	}
	m := l.Message
	if len(m.Body) > MaxShownBody {
		m.Body = m.Body[:MaxShownBody+1] // the last byte shows that it was cut
	}
	switch {
	case s.bodies.size < maxBodyBytes:
		e.body = int32(s.bodies.add(record.Append(nil, m)))
	case wanted:
		s.latecomers[l.Fingerprint] = record.Append(nil, m)
	}
	var row []byte
	for _, text := range []string{m.ID, m.Topic, m.Key, Shorten(l.Cause, maxCauseLength), strconv.Itoa(l.Attempts), strconv.FormatBool(m.Expired())} {
		row = append(binary.AppendUvarint(row, uint64(len(text))), text...)
	}
	s.rows.add(row)
	s.entries = append(s.entries, e)
}

// soFar returns what a snapshot that is being built has now.
func (s *Snapshot) soFar() *Snapshot {
	c := *s
	c.summary.causes, c.summary.places, c.latecomers = slices.Clone(s.summary.causes), maps.Clone(s.summary.places), maps.Clone(s.latecomers)
	return &c
}

func (s *Snapshot) bytes() int {
	if s == nil {
		return 0
	}
	n := cap(s.entries)*entryBytes + s.rows.size + s.bodies.size + cap(s.rows.open) + cap(s.bodies.open)
	for _, c := range s.summary.causes {
		n += len(c.Pattern) + 4*entryBytes
	}
	for _, body := range s.latecomers {
		n += len(body)
	}
	return n
}

// Listed is how many of the dead letters it can list and search, which are the oldest.
func (s *Snapshot) Listed() int { return len(s.entries) }

// Causes returns them with the most frequent first, and the dead letters of those that it does not tell apart.
func (s *Snapshot) Causes() (causes []Cause, others Cause) {
	return s.summary.Causes(), s.summary.Others
}

// Row is a dead letter without its headers and body.
type Row struct {
	Letter
	Expired bool
}

// rowTexts returns the ID, topic, key, cause, attempts, and whether it had expired.
func rowTexts(data []byte) (texts [6]string) {
	all := string(data) // one allocation
	for i, at := 0, 0; i < len(texts); i++ {
		size, width := binary.Uvarint(data[at:])
		texts[i], at = all[at+width:][:size], at+width+int(size)
	}
	return texts
}

func (s *Snapshot) row(rows *shelfReader, n int) Row {
	e, texts := s.entries[n], rowTexts(rows.get(n))
	attempts, _ := strconv.Atoi(texts[4]) // it is add's own
	r := Row{Expired: texts[5] == "true", Letter: Letter{
		Dead:        transport.Dead{Message: &transport.Message{ID: texts[0], Topic: texts[1], Key: texts[2]}, Cause: texts[3], Attempts: attempts, Time: e.time()},
		Fingerprint: e.fingerprint,
	}}
	if e.cause >= 0 {
		r.Pattern, r.CauseID = s.summary.causes[e.cause].Pattern, s.summary.causes[e.cause].ID
	}
	return r
}

// Found is what a selection picks in a snapshot.
type Found struct {
	// Count and Newest cover dead letters that are not listed too, if the selection is of a whole cause or of all.
	Count  int
	Newest time.Time

	// Causes has the count of each among them, the most frequent first.
	Causes []Cause

	// Listed is how many have rows, and Rows are those that were asked for, newest first.
	Listed int
	Rows   []Row
}

// Find returns up to limit rows, after skipping some.
func (s *Snapshot) Find(sel Selection, skip, limit int) (f Found) {
	rows, reads := &shelfReader{shelf: s.rows}, sel.Topic != "" || sel.Text != ""
	matches := func(t [6]string) bool { return sel.matches(t[0], t[1], t[2], t[3]) }
	cause, known := s.summary.places[sel.CauseID]
	if sel.CauseID != "" && !known {
		return f
	}
	counts := make([]int, len(s.summary.causes))
	for n, e := range slices.Backward(s.entries) {
		if known && int(e.cause) != cause || !sel.covers(e.time()) || !sel.lists(e.fingerprint) || reads && !matches(rowTexts(rows.get(n))) {
			continue
		}
		if f.Listed++; f.Listed > skip && len(f.Rows) < limit {
			f.Rows = append(f.Rows, s.row(rows, n))
		}
		if f.Newest = later(f.Newest, e.time()); e.cause >= 0 {
			counts[e.cause]++
		}
	}
	f.Count = f.Listed
	whole := !reads && len(sel.Letters) == 0 && sel.Since.IsZero() && sel.Through.IsZero()
	var picked Summary
	for i, c := range s.summary.causes {
		if whole && sel.hasCause(c.ID) {
			f.Count, f.Newest = f.Count+c.Count-counts[i], later(f.Newest, c.Last)
		} else {
			c.Count = counts[i]
		}
		if c.Count > 0 {
			picked.causes = append(picked.causes, c)
		}
	}
	if f.Causes = picked.Causes(); whole && sel.CauseID == "" {
		f.Count, f.Newest = s.Total, later(f.Newest, s.summary.Others.Last)
	}
	return f
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Letter returns one dead letter. If the snapshot had no room for it whole, its message has only the ID, topic and key.
func (s *Snapshot) Letter(f Fingerprint) (r Row, found, whole bool) {
	n := slices.IndexFunc(s.entries, func(e entry) bool { return e.fingerprint == f })
	if n < 0 {
		return r, false, false
	}
	r = s.row(&shelfReader{shelf: s.rows}, n)
	stored := s.latecomers[f]
	if body := s.entries[n].body; body >= 0 {
		stored = (&shelfReader{shelf: s.bodies}).get(int(body))
	}
	if stored == nil {
		return r, true, false
	}
	if m, err := record.Parse(stored); err == nil {
		r.Message = m
	}
	return r, true, true
}
