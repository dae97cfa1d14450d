// Package release builds a program against the last release of Holdfast, for tests of an upgrade.
//
// The release comes from the repository's history. Without that, as in a shallow clone, a test is skipped.
package release

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// Commit is the last release.
const Commit = "c6ab06a"

// Build compiles the main package in dir against the release and the release's own dependencies. It
// returns the executable, which is removed when the test ends.
func Build(tb testing.TB, dir string) string {
	tb.Helper()
	archive, err := gitArchive()
	if err != nil {
		tb.Skipf("needs git, and a clone that has the commit %s: %v", Commit, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check.OK(tb, err)
	module := tb.TempDir()
	program := filepath.Join(module, "testdata", filepath.Base(dir))
	check.OK(tb, os.CopyFS(module, files))
	check.OK(tb, os.CopyFS(program, os.DirFS(dir)))
	return BuildInPlace(tb, program)
}

// BuildInPlace is [Build] against the module that dir is in: for a test's testdata, the current code.
func BuildInPlace(tb testing.TB, dir string) string {
	tb.Helper()
	executable := filepath.Join(tb.TempDir(), filepath.Base(dir))
	// With -trimpath the build cache serves a copy of the release in any directory.
	_, err := run(dir, "go", "build", "-trimpath", "-buildvcs=false", "-o", executable, ".")
	check.OK(tb, err)
	return executable
}

func gitArchive() ([]byte, error) {
	top, err := run(".", "git", "rev-parse", "--show-toplevel") // elsewhere, git archives only that directory
	if err != nil {
		return nil, err
	}
	return run(string(bytes.TrimSpace(top)), "git", "archive", "--format=zip", "-0", Commit)
}

func run(dir, name string, args ...string) ([]byte, error) {
	var complaints bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &complaints, append(os.Environ(), "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s", cmd, err, &complaints)
	}
	return out, nil
}
