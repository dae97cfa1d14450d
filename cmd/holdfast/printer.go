package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/holdfast/holdfast/internal/ops"
)

// errReaderLeft ends a listing whose pipe was closed, as by head. It is no failure.
var errReaderLeft = errors.New("standard output was closed")

// This many rows of a table, or this many bytes of them, are kept in memory, and so line up with each other.
const (
	alignedRows  = 1000
	alignedBytes = 1 << 20
)

// field is a column of a table, or a line of a description.
type field struct{ name, value string }

// printer writes tables, descriptions, lines or JSON, with no raw control character of what it is given.
type printer struct {
	out     *bufio.Writer
	table   *tabwriter.Writer
	written int // rows or descriptions
	kept    int // bytes of rows
}

func newPrinter(w io.Writer) *printer {
	out := bufio.NewWriter(w)
	return &printer{out: out, table: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
}

// row adds to a table, whose heading comes from the first.
func (p *printer) row(fields []field) error {
	var names, values []string
	for _, f := range fields {
		names, values = append(names, strings.ToUpper(f.name)), append(values, cmp.Or(ops.Escape(f.value), "-"))
	}
	if p.written == 0 {
		fmt.Fprintln(p.table, strings.Join(names, "\t"))
	}
	n, _ := fmt.Fprintln(p.table, strings.Join(values, "\t"))
	p.kept += n
	if p.written++; p.written%alignedRows == 0 || p.kept >= alignedBytes {
		p.kept = 0
		return p.flush()
	}
	return nil
}

// describe writes the fields that have a value, one a line.
func (p *printer) describe(fields []field) error {
	if p.written++; p.written > 1 {
		fmt.Fprintln(p.table)
	}
	for _, f := range fields {
		if f.value != "" {
			fmt.Fprintf(p.table, "%s:\t%s\n", f.name, ops.Escape(f.value))
		}
	}
	return p.flush()
}

func headerFields(headers map[string]string) (fields []field) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		fields = append(fields, field{"header", name + "=" + headers[name]})
	}
	return fields
}

func (p *printer) line(text string) error {
	_, err := p.out.WriteString(ops.Escape(text) + "\n")
	return writeError(err)
}

func (p *printer) object(v any) error {
	text, err := formatJSON(v)
	if err != nil {
		return err
	}
	return p.line(text)
}

// flush also returns the error of any earlier write, which out remembers.
func (p *printer) flush() error { return writeError(cmp.Or(p.table.Flush(), p.out.Flush())) }

// finish prints what came before err, and returns the first error.
func (p *printer) finish(err error) error { return cmp.Or(err, p.flush()) }

func writeError(err error) error {
	switch {
	case errors.Is(err, syscall.EPIPE):
		return errReaderLeft
	case err != nil:
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}
