package main

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"
)

// ownVersion is what --version prints.
func ownVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{GoVersion: runtime.Version()}
	}
	return describeBuild(info)
}

// describeBuild gives the module's version, or the revision of a checkout that has no tag, and Go's version.
func describeBuild(info *debug.BuildInfo) string {
	const untagged, shortRevision = "(devel)", 12
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	version, revision := cmp.Or(info.Main.Version, untagged), settings["vcs.revision"]
	revision = revision[:min(len(revision), shortRevision)]
	if revision != "" && (version == untagged || strings.Contains(version, revision)) { // Go makes up a version from it
		if version = revision; settings["vcs.modified"] == "true" {
			version += "+dirty"
		}
	}
	return version + ", built with " + info.GoVersion
}
