// Package release gives tests of an upgrade the last release of Holdfast, from the repository's history.
//
// A shallow clone or a source archive has no history, and there a test is skipped. In any other clone a
// missing release is skipped too, or fails if HOLDFAST_TEST_NO_SKIP is 1.
package release

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// Commit is the last release.
const Commit = "c6ab06af05dfec863f434f1deba3e1d668810abc"

var errNoHistory = errors.New("this copy has no history")

var (
	moduleRoot = sync.OnceValues(func() (string, error) {
		goMod, err := run(".", "go", "env", "GOMOD")
		return filepath.Dir(string(bytes.TrimSpace(goMod))), err
	})
	source = sync.OnceValues(func() (fs.FS, error) {
		root, err := moduleRoot()
		if err != nil {
			return nil, err
		}
		return archive(root, Commit)
	})
)

// Source returns the files of the release.
func Source(tb testing.TB) fs.FS {
	tb.Helper()
	files, err := source()
	skipOrFail(tb, err)
	return files
}

// Root returns the directory of the current code's module.
func Root(tb testing.TB) string {
	tb.Helper()
	root, err := moduleRoot()
	check.OK(tb, err)
	return root
}

func skipOrFail(tb testing.TB, err error) {
	tb.Helper()
	switch {
	case err == nil:
	case errors.Is(err, errNoHistory) || os.Getenv("HOLDFAST_TEST_NO_SKIP") != "1":
		tb.Skipf("needs the release, commit %.7s: %v", Commit, err)
	default:
		tb.Fatalf("needs the release, commit %.7s, which this clone should have: %v", Commit, err)
	}
}

// archive returns the files of a commit of the clone at root.
func archive(root, commit string) (fs.FS, error) {
	if _, err := os.Stat(filepath.Join(root, ".git")); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: it is not a git clone", errNoHistory)
	}
	zipped, err := run(root, "git", "archive", "--format=zip", "-0", commit)
	if err == nil {
		return zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))
	}
	if shallow, _ := run(root, "git", "rev-parse", "--is-shallow-repository"); string(shallow) == "true\n" {
		return nil, fmt.Errorf("%w: run git fetch --unshallow", errNoHistory)
	}
	return nil, err
}

func run(dir, name string, args ...string) ([]byte, error) {
	var complaints bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &complaints, append(os.Environ(), "GOWORK=off", "GOFLAGS="+ownModfile(os.Getenv("GOFLAGS")))
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w\n%s%s", cmd, err, out, &complaints)
	}
	return out, nil
}

// ownModfile removes the -modfile that scripts/newest sets, which would stand in for any other module's go.mod.
func ownModfile(flags string) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(flags), func(f string) bool { return strings.HasPrefix(f, "-modfile=") }), " ")
}

// Go runs the go command in dir, with the go.mod that is there. If that fails, so does the test, with its output.
func Go(tb testing.TB, dir string, args ...string) string {
	tb.Helper()
	out, err := run(dir, "go", args...)
	check.OK(tb, err)
	return string(out)
}
