package main

import (
	"runtime"
	"runtime/debug"
	"testing"
)

func TestVersionNeedsNoBroker(t *testing.T) {
	spawn(t, nil, "--version").ends(0).prints("holdfast version ", runtime.Version())
}

func TestTheVersionIsTheModulesOrElseTheRevision(t *testing.T) {
	const revision = "0123456789abcdef0123456789abcdef01234567"
	for _, c := range []struct{ module, revision, modified, want string }{
		{"v1.2.3", "", "", "v1.2.3"},
		{"v1.2.3", revision, "false", "v1.2.3"},
		{"v1.2.4-0.20270102030405-0123456789ab", "", "", "v1.2.4-0.20270102030405-0123456789ab"},
		{"v1.2.4-0.20270102030405-0123456789ab+dirty", revision, "true", "0123456789ab+dirty"},
		{"(devel)", revision, "false", "0123456789ab"},
		{"(devel)", "42", "false", "42"},
		{"", "", "", "(devel)"},
	} {
		got := describeBuild(&debug.BuildInfo{
			GoVersion: "go1.26.0", Main: debug.Module{Version: c.module},
			Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: c.revision}, {Key: "vcs.modified", Value: c.modified}},
		})
		if want := c.want + ", built with go1.26.0"; got != want {
			t.Errorf("%+v gives %q; want %q", c, got, want)
		}
	}
}
