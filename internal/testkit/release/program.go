package release

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// Program is a main package that is built against the release and the release's own dependencies, once for
// all of a binary's tests. The first build downloads those dependencies. Its paths begin at the module's root.
type Program struct {
	// Add is a directory of the current code, which is copied to the same place in the release.
	Add string

	// Main is the package to build.
	Main string

	once sync.Once
	dir  string
	err  error
}

// Executable returns the program's path, and builds it on first use.
func (p *Program) Executable(tb testing.TB) string {
	tb.Helper()
	files, root := Source(tb), Root(tb)
	p.once.Do(func() { p.err = p.build(files, root) })
	check.OK(tb, p.err)
	return p.executable()
}

// Remove deletes what was built. Call it after the tests.
func (p *Program) Remove() error { return os.RemoveAll(p.dir) }

func (p *Program) executable() string { return filepath.Join(p.dir, "released.exe") }

func (p *Program) build(files fs.FS, root string) (err error) {
	if p.dir, err = os.MkdirTemp("", "holdfast-release-"); err != nil {
		return err
	}
	err = errors.Join(os.CopyFS(p.dir, files), os.CopyFS(filepath.Join(p.dir, p.Add), os.DirFS(filepath.Join(root, p.Add))))
	if err != nil {
		return err
	}
	// With -trimpath the build cache serves a copy of the release in any directory.
	_, err = run(p.dir, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", p.executable(), "./"+p.Main)
	return err
}

// BuildInPlace compiles the main package in dir against the current code. It returns the executable, which is
// removed when the test ends.
func BuildInPlace(tb testing.TB, dir string) string {
	tb.Helper()
	executable := filepath.Join(tb.TempDir(), filepath.Base(dir))
	Go(tb, dir, "build", "-trimpath", "-buildvcs=false", "-o", executable, ".")
	return executable
}
