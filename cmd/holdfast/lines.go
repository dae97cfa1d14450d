package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"
)

// maxLine is the longest body, and RabbitMQ 4's default max_message_size.
const maxLine = 16 << 20

// maxSkipped is how far to look for the end of a line that is too long.
const maxSkipped = 64 << 20

const byteOrderMark = "\uFEFF"

var (
	errLineTooLong = fmt.Errorf("longer than the limit of %d MiB", maxLine>>20)
	errEndlessLine = fmt.Errorf("a line has not ended after %d MiB, and the limit is %d MiB", maxSkipped>>20, maxLine>>20)
	errUTF16       = errors.New("the input begins with a UTF-16 byte-order mark; convert it with iconv -f UTF-16 -t UTF-8")
)

// line is one line of input that is not blank, or one JSON value, or the reason why it could not be read.
type line struct {
	number int64
	nth    int64 // which of the JSON values that begin on the line it is, from 1; 0 for a plain line
	body   []byte
	err    error
}

// readLines sends the lines of r as they come.
func readLines(ctx context.Context, r io.Reader) <-chan line { return feed(ctx, splitLines(r)) }

// feed sends all of input, and closes the channel at its end. A read cannot be cancelled, so its goroutine
// outlives ctx until input returns.
func feed(ctx context.Context, input iter.Seq[line]) <-chan line {
	lines := make(chan line)
	go func() {
		for l := range input {
			select {
			case lines <- l:
			case <-ctx.Done():
				return
			}
		}
		close(lines)
	}()
	return lines
}

// splitLines yields the lines of r. The only error that it goes on after is errLineTooLong.
func splitLines(r io.Reader) iter.Seq[line] {
	return func(yield func(line) bool) {
		input := bufio.NewReaderSize(r, 64<<10)
		for number, more := int64(1), true; more; number++ {
			var l line
			if l, more = readLine(input, number); l.err == nil && len(bytes.Trim(l.body, " \t\r")) == 0 {
				continue
			}
			if !yield(l) {
				return
			}
		}
	}
}

func isUTF16(start []byte) bool {
	return bytes.HasPrefix(start, []byte("\xff\xfe")) || bytes.HasPrefix(start, []byte("\xfe\xff"))
}

// gather waits for a line, and adds those that follow at once, so that a spool syncs once for them all.
func gather(ctx context.Context, lines <-chan line) (batch []line, more bool) {
	const maxLines, maxBytes, pause = 1000, 1 << 20, time.Millisecond
	var paused <-chan time.Time
	for size := 0; len(batch) < maxLines && size < maxBytes; {
		select {
		case l, ok := <-lines:
			if !ok {
				return batch, false
			}
			if batch, size = append(batch, l), size+len(l.body); l.err != nil {
				return batch, true
			}
			if paused == nil {
				paused = time.After(pause)
			}
		case <-paused:
			return batch, true
		case <-ctx.Done():
			return batch, true
		}
	}
	return batch, true
}

// readLine keeps little more than maxLine in memory, however long the line is.
func readLine(input *bufio.Reader, number int64) (l line, more bool) {
	const longestKept = len(byteOrderMark) + maxLine + len("\r\n")
	var body []byte
	err := bufio.ErrBufferFull
	for size := 0; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		if part, err = input.ReadSlice('\n'); len(body) <= longestKept {
			body = append(body, part...)
		}
		if size += len(part); size > maxSkipped {
			err = errEndlessLine
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return line{number: number, err: err}, false // what was read may be half an event
	}
	if number == 1 {
		if isUTF16(body) {
			return line{number: number, err: errUTF16}, false // its lines would be cut in the middle of a character
		}
		body = bytes.TrimPrefix(body, []byte(byteOrderMark))
	}
	body = bytes.TrimSuffix(bytes.TrimSuffix(body, []byte("\n")), []byte("\r"))
	if len(body) > maxLine {
		return line{number: number, err: errLineTooLong}, err == nil
	}
	return line{number: number, body: body}, err == nil
}
