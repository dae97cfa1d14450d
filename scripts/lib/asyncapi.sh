# shellcheck shell=bash disable=SC2154
# Installs AsyncAPI's own parser, which e2e/ gives Holdfast's documents to. Source it after install.sh.

# use_asyncapi exports HOLDFAST_TEST_ASYNCAPI, the directory of the parser's modules, and puts Node.js on PATH.
use_asyncapi() {
	local name
	name=asyncapi-$(cat scripts/lib/asyncapi/package{,-lock}.json | cksum | cut -d ' ' -f 1)
	use_node || return
	if [[ -e $cache/$name ]] || install_cached "$name" fetch_asyncapi; then
		export HOLDFAST_TEST_ASYNCAPI=$cache/$name/node_modules
		say "Using @asyncapi/parser in $HOLDFAST_TEST_ASYNCAPI"
		return
	fi
	say "@asyncapi/parser could not be installed. Check that npm can reach its registry, and run this again."
	return 1
}

# The lock file pins each package's hash and names no registry. Keep it so with --omit-lockfile-registry-resolved.
# The parser needs no install script, and one of its dependencies has a script that reports the install.
fetch_asyncapi() (
	say "Fetching @asyncapi/parser with npm into $cache"
	mkdir -p "$1" && cp scripts/lib/asyncapi/package{,-lock}.json "$1" && cd "$1" || exit
	npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error
)

use_node() {
	have_node && return
	PATH=$cache/node/bin:$PATH
	have_node && return
	install_cached node from_conda nodejs && hash -r && have_node && return

	say "Node.js 20 or later, with npm, was not found and could not be installed. Do one of these:"
	say "  - Install micromamba, mamba or conda, and run this again."
	say "  - Install Node.js and npm yourself, and put them on PATH."
	return 1
}

have_node() { have npm && node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)' 2>/dev/null; }
