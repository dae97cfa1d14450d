package release

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// outcome notes how a test would have ended.
type outcome struct {
	testing.TB
	ended string
}

func (o *outcome) Skipf(string, ...any)  { o.ended = "skipped" }
func (o *outcome) Fatalf(string, ...any) { o.ended = "failed" }

func TestOnlyACopyWithNoHistoryMaySkip(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	git := func(dir string, args ...string) string {
		identity := []string{"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"}
		out, err := run(dir, "git", append(identity, args...)...)
		check.OK(t, err)
		return strings.TrimSpace(string(out))
	}
	full, shallow := t.TempDir(), t.TempDir()
	commit := func(text string) string {
		check.OK(t, os.WriteFile(filepath.Join(full, "file"), []byte(text), 0o600))
		git(full, "add", "file")
		git(full, "commit", "-m", text)
		return git(full, "rev-parse", "HEAD")
	}
	git(full, "init")
	first := commit("first")
	commit("second")
	git(shallow, "clone", "--depth=1", "--no-local", full, ".")

	files, err := archive(full, first)
	check.OK(t, err)
	text, err := fs.ReadFile(files, "file")
	check.OK(t, err)
	check.Equal(t, "the commit's file", string(text), "first")

	for _, c := range []struct{ name, root, commit, noSkip, want string }{
		{"a full clone", full, first, "1", ""},
		{"a shallow clone", shallow, first, "1", "skipped"},
		{"a source archive", t.TempDir(), first, "1", "skipped"},
		{"a rewritten history", full, Commit, "1", "failed"},
		{"a rewritten history, where skips are allowed", full, Commit, "", "skipped"},
	} {
		t.Setenv("HOLDFAST_TEST_NO_SKIP", c.noSkip)
		_, err := archive(c.root, c.commit)
		test := &outcome{TB: t}
		skipOrFail(test, err)
		check.Equal(t, c.name, test.ended, c.want)
	}
}

func TestAnotherModuleKeepsItsOwnGoModOnTheNewestDependencies(t *testing.T) {
	other, newest := t.TempDir(), filepath.Join(t.TempDir(), "go.mod")
	check.OK(t, os.WriteFile(filepath.Join(other, "go.mod"), []byte("module other\n"), 0o600))
	check.OK(t, os.WriteFile(newest, []byte("module newest\n"), 0o600))
	t.Setenv("GOFLAGS", "-modfile="+newest+" -trimpath")
	check.Equal(t, "the module", Go(t, other, "list", "-m"), "other\n")
	check.Equal(t, "the other flags", Go(t, other, "env", "GOFLAGS"), "-trimpath\n")
}
