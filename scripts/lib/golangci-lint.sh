# shellcheck shell=bash disable=SC2154
# Finds or installs golangci-lint. Source it after install.sh.

golangci_version=2.12.2

# use_golangci_lint puts on PATH a golangci-lint that can check this module.
use_golangci_lint() {
	local name=golangci-lint-$golangci_version
	# Its cache keeps findings by a file's content, but with the path of the checkout that had it first. Once that
	# checkout is gone, it reports findings that a nolint comment excuses. So each checkout has a cache of its own.
	export GOLANGCI_LINT_CACHE=${GOLANGCI_LINT_CACHE:-$cache/lint/$(pwd -P | cksum | cut -d ' ' -f 1)}
	# One that is too old for the configuration or for our Go fails to list its linters.
	golangci-lint linters >/dev/null 2>&1 && return
	if ! [[ -x $cache/$name/bin/golangci-lint ]]; then
		install_cached "$name" from_conda "golangci-lint=$golangci_version" ||
			install_cached "$name" build_golangci_lint || return
	fi
	PATH=$cache/$name/bin:$PATH
}

build_golangci_lint() {
	say "Building golangci-lint $golangci_version into $cache"
	GOBIN=$1/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_version"
}
