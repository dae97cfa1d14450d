# shellcheck shell=bash disable=SC2154
# Finds or installs PostgreSQL for internal/testkit/pgtest. Source it after install.sh.

# use_postgres exports HOLDFAST_TEST_POSTGRES.
use_postgres() {
	# Root runs the server as nobody, who cannot see into root's home.
	local cache=$cache
	((EUID != 0)) || cache=/var/cache/holdfast

	find_postgres && return
	install_cached postgres readable from_conda postgresql && find_postgres && return
	install_cached postgres readable unpack_postgres && find_postgres && return
	say "PostgreSQL was not found and could not be installed. Install it, set HOLDFAST_TEST_POSTGRES"
	say "to the directory that holds initdb and postgres, and run this again."
	return 1
}

find_postgres() {
	local dir version on_path=
	if have initdb; then
		on_path=$(dirname "$(readlink -f "$(command -v initdb)")")
	fi
	for dir in "${HOLDFAST_TEST_POSTGRES:-}" "$on_path" /usr/lib/postgresql/*/bin "$cache/postgres/bin"; do
		[[ -x $dir/initdb ]] && version=$("$dir/postgres" --version 2>/dev/null) || continue
		export HOLDFAST_TEST_POSTGRES=$dir
		say "Using ${version#postgres } in $dir"
		return
	done
	return 1
}

# readable DIR INSTALLER [ARG...] is INSTALLER, with a result that other users can run.
readable() {
	"$2" "$1" "${@:3}" && chmod a+rx "$(dirname "$1")"
}

unpack_postgres() {
	local libraries program
	from_debian "$1" postgresql "" '^(postgresql-[0-9]|lib(pq|icu|xml2|ldap|sasl2-2|lz4|zstd|numa|uring))' || return
	libraries=$(dirname "$1"/usr/lib/*/libpq.so.5)
	mkdir -p "$1/bin" || return
	for program in "$1"/usr/lib/postgresql/*/bin/{initdb,postgres}; do
		printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$program" >"$1/bin/${program##*/}" || return
	done
	chmod +x "$1"/bin/{initdb,postgres}
}
