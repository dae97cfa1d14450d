package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"
)

const jsonSpace = " \t\r\n"

var (
	errEndlessValue = fmt.Errorf("a JSON value has not ended after %d MiB, and the limit is %d MiB", maxSkipped>>20, maxLine>>20)
	errCutValue     = errors.New("the input ends in the middle of a JSON value")
	errNotUTF8      = errors.New("a JSON value is not UTF-8; convert the input, as with iconv -f WINDOWS-1252 -t UTF-8")
)

// splitValues is [splitLines] for a stream of JSON values. Each has the number of the line on which it begins.
func splitValues(r io.Reader) iter.Seq[line] {
	return func(yield func(line) bool) {
		input := bufio.NewReaderSize(r, 64<<10)
		for l := (line{number: 1}); ; {
			skipped, err := skipToValue(input)
			if errors.Is(err, io.EOF) {
				return
			}
			l.advance(skipped)
			l.nth++
			var body []byte
			if err == nil {
				body, err = readValue(input, l.number)
			}
			if l.body, l.err = body, err; len(body) > maxLine {
				l.body, l.err = nil, errLineTooLong
			}
			if !yield(l) || err != nil {
				return
			}
			l.advance(lineFeeds(body))
		}
	}
}

func (l *line) advance(lines int64) {
	if lines > 0 {
		l.number, l.nth = l.number+lines, 0
	}
}

func lineFeeds(text []byte) int64 { return int64(bytes.Count(text, []byte("\n"))) }

// skipToValue passes over white space and byte-order marks, of which each concatenated file may have one. It waits for no
// byte that it does not need.
func skipToValue(input *bufio.Reader) (lines int64, err error) {
	for {
		r, _, err := input.ReadRune()
		switch {
		case err != nil:
			return lines, err
		case r == '\n':
			lines++
		case !strings.ContainsRune(jsonSpace+byteOrderMark, r):
			_ = input.UnreadRune()
			if r == utf8.RuneError {
				if start, _ := input.Peek(2); isUTF16(start) {
					return lines, errUTF16
				}
			}
			return lines, nil
		}
	}
}

// readValue reads the value that input starts with, on the line first.
func readValue(input *bufio.Reader, first int64) ([]byte, error) {
	loan := &lender{input: input}
	decoder := json.NewDecoder(loan)
	var value json.RawMessage
	err := decoder.Decode(&value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		read, _ := io.ReadAll(io.LimitReader(decoder.Buffered(), syntax.Offset-1))
		return nil, fmt.Errorf("line %d is not valid JSON: %w", first+lineFeeds(read), err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errCutValue
	}
	if err != nil {
		return nil, err
	}
	loan.keep(len(value))
	if next, _ := input.Peek(min(1, input.Buffered())); len(next) > 0 && runsOn(value, next[0]) {
		return nil, fmt.Errorf("line %d is not valid JSON: invalid character %q after a value", first, next[0])
	}
	if !utf8.Valid(value) {
		return nil, errNotUTF8
	}
	return value, nil
}

// runsOn reports whether a value is only the start of other text, as in 2027-01-02 or "id": 1. The decoder has
// read the byte after every value but an object or an array.
func runsOn(value []byte, next byte) bool {
	switch value[0] {
	case '{', '[':
		return false
	case '"':
		return strings.IndexByte(jsonSpace+`{["-0123456789tfn`+byteOrderMark[:1], next) < 0
	}
	return strings.IndexByte(jsonSpace+`{["`+byteOrderMark[:1], next) < 0
}

// lender lets a decoder read one value of a bounded size. What the decoder reads beyond that value stays in input.
type lender struct {
	input       *bufio.Reader
	taken, lent int // the bytes of earlier reads, and those of the last, which input still has
}

func (l *lender) Read(p []byte) (int, error) {
	if l.keep(l.taken + l.lent); l.taken > maxSkipped {
		return 0, errEndlessValue
	}
	if _, err := l.input.Peek(1); err != nil {
		return 0, err
	}
	ready, _ := l.input.Peek(l.input.Buffered())
	l.lent = copy(p, ready)
	return l.lent, nil
}

// keep takes the first n bytes that were read out of input, and gives back the rest.
func (l *lender) keep(n int) {
	_, _ = l.input.Discard(n - l.taken)
	l.taken, l.lent = n, 0
}

// warnOfCutJSON passes lines on. Before the first that opens a JSON value and does not close it, it tells the user.
func warnOfCutJSON(lines iter.Seq[line], c *console) iter.Seq[line] {
	return func(yield func(line) bool) {
		warned := false
		for l := range lines {
			if !warned && opensJSON(l.body) {
				warned = true
				c.say("line %d looks like the start of pretty-printed JSON, but each line is sent as an event of its own; "+
					"use --json for one event for each JSON value, or --file for one event in all", l.number)
			}
			if !yield(l) {
				return
			}
		}
	}
}

func opensJSON(text []byte) bool {
	text = bytes.Trim(text, jsonSpace)
	if len(text) == 0 {
		return false
	}
	// A line that ends as it began is not parsed, so JSON lines cost nothing.
	if first, last := text[0], text[len(text)-1]; (first != '{' || last == '}') && (first != '[' || last == ']') {
		return false
	}
	err := json.NewDecoder(io.MultiReader(bytes.NewReader(text), strings.NewReader("\n"))).Decode(new(json.RawMessage))
	return errors.Is(err, io.ErrUnexpectedEOF)
}
