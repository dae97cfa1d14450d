package contracts

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// checkHidden checks that contents show the unencrypted events, and nothing of the encrypted ones.
func (r *rig) checkHidden(where, contents string) {
	r.Helper()
	r.checkNoCanary(where, contents)
	if !strings.Contains(contents, control) {
		r.Errorf("not even an unencrypted event can be read in %s", where)
	}
}

func (r *rig) checkNoCanary(where, contents string) {
	r.Helper()
	if i := strings.Index(contents, canary); i >= 0 {
		r.Errorf("an encrypted event can be read in %s: %q", where, contents[max(0, i-100):i+len(canary)])
	}
}

// checkStore reads the first megabyte of each stored body, which is all of one that is encrypted.
func (r *rig) checkStore() {
	r.Helper()
	paths, err := filepath.Glob(filepath.Join(r.store, "[0-9]*"))
	check.OK(r, err)
	if len(paths) == 0 {
		r.Error("the store has no body")
	}
	for _, path := range paths {
		f, err := os.Open(path)
		check.OK(r, err)
		body, err := io.ReadAll(io.LimitReader(f, 1<<20))
		check.OK(r, err)
		check.OK(r, f.Close())
		r.checkNoCanary("the store", string(body))
	}
}
