package contract

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/internal/core/foreign"
)

const maxFileBytes = 16 << 20

// load reads a committed document, however an editor or a formatter has saved it.
func load(path string) (*document, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	if text, err = foreign.Text(text); err != nil {
		return nil, err
	}
	var d document
	err = json.Unmarshal(text, &d)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("it is not JSON, at line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	switch {
	case d.Format > format:
		return nil, fmt.Errorf("it has format %d, and this release of Holdfast reads up to format %d; upgrade Holdfast", d.Format, format)
	case err != nil:
		return nil, err
	case d.Format < 1 || d.Operations == nil:
		return nil, errors.New(`it lacks "x-holdfast-format" or "operations", so it is not a contract that Holdfast wrote`)
	}
	for _, key := range slices.Sorted(maps.Keys(d.Operations)) {
		op := d.Operations[key]
		if op.Action != send && op.Action != receive || op.Role.Topic == "" || d.versions(op.traffic) == nil || op.Reply != nil && d.versions(*op.Reply) == nil {
			return nil, fmt.Errorf("the operation %.200q lacks its action, its topic or one of its messages", key)
		}
	}
	return &d, nil
}

// save writes a document that load can read back.
func save(path string, text []byte) error {
	if len(text) > maxFileBytes {
		return fmt.Errorf("the document is larger than the limit of %d MiB; split the contract", maxFileBytes>>20)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}
