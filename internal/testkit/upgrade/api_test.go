package upgrade

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/release"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
)

func TestReleasedDefaultsAreUnchanged(t *testing.T) {
	t.Parallel()
	defaults := func(v version) replica.Defaults {
		dir := t.TempDir()
		return ask[replica.Defaults](startProcess(t, v, string(v)), "Defaults", dir)
	}
	before, now := defaults(released), defaults(current)
	check.Equal(t, "a default that the release's manual gives", before["buffer.Config.Size"], "1000")
	delete(before, "kafka.Config.SessionTimeout") // it depends on the group: see the next test
	for _, name := range slices.Sorted(maps.Keys(before)) {
		check.Equal(t, name, now[name], before[name])
	}
}

// An ordered group's is the one default that differs from the release's, as docs/recipes/upgrade-holdfast.md says.
func TestTheDefaultKafkaSessions(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		version version
		group   replica.Group
		want    time.Duration
	}{
		{released, unordered, 10 * time.Second}, {current, unordered, 10 * time.Second},
		{released, ordered, 10 * time.Second}, {current, ordered, 15 * time.Second},
	} {
		d, links := deploy(t, kafka), kafkatest.Shared(t).Links(t)
		var sessions check.Record[time.Duration]
		links.Watch(func(r kafkatest.Request) {
			if join, ok := r.Request.(*kmsg.JoinGroupRequest); ok {
				sessions.Add(time.Duration(join.SessionTimeoutMillis) * time.Millisecond)
			}
		})
		d.config.Broker.URL = links.URLs()[0]
		d.start(c.version).join(c.group)
		check.Eventually(t, "a member to join", func() bool { return len(sessions.All()) > 0 })
		check.List(t, fmt.Sprintf("the session of a %s member of %s", c.version, c.group.Name), slices.Compact(sessions.All()), c.want)
	}
}

// The release's memory transport, moved to a module of its own, stands for a third party's. It knows nothing of
// what the contract has gained since. The test is not parallel: the suite checks deadlines, which a process that
// is starved by the other tests' brokers cannot keep.
func TestATransportWrittenForTheReleasePassesTheConformanceSuite(t *testing.T) {
	const holdfast, thirdParty = "github.com/holdfast/holdfast", "example.com/thirdparty"
	source, root, module := release.Source(t), release.Root(t), t.TempDir()
	moved := strings.NewReplacer(holdfast+"/internal/", thirdParty+"/internal/", holdfast+"/transport/memory", thirdParty+"/transport/memory")
	copyFile := func(from fs.FS, name string) {
		text, err := fs.ReadFile(from, name)
		check.OK(t, err)
		check.OK(t, os.MkdirAll(filepath.Join(module, path.Dir(name)), 0o700))
		check.OK(t, os.WriteFile(filepath.Join(module, name), []byte(moved.Replace(string(text))), 0o600))
	}
	for _, dir := range []string{"transport/memory", "internal/event", "internal/mailbox", "internal/observe", "internal/pace", "internal/shutdown"} {
		names, err := fs.Glob(source, dir+"/*.go")
		check.OK(t, err)
		for _, name := range names {
			if !strings.HasSuffix(name, "_test.go") || name == "transport/memory/conformance_test.go" {
				copyFile(source, name)
			}
		}
	}
	copyFile(os.DirFS(root), "go.mod")
	copyFile(os.DirFS(root), "go.sum")
	release.Go(t, module, "mod", "edit", "-module="+thirdParty, "-require="+holdfast+"@v0.0.0", "-replace="+holdfast+"="+root)

	out := release.Go(t, module, "test", "-trimpath", "-vet=off", "-count=1", "-parallel=4", "-timeout=5m", "-v", "./transport/memory")
	check.Contains(t, out, "--- PASS: TestConformance ")
}
