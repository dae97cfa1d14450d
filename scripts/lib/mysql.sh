# shellcheck shell=bash disable=SC2154
# Finds or installs MariaDB or MySQL for internal/testkit/mysqltest. Source it after install.sh.

# use_mysql [SERIES] exports HOLDFAST_TEST_MYSQL. With a series, such as 8.0, it is MySQL's server of that series.
# Without one it is any MariaDB or MySQL.
use_mysql() {
	local series=${1:-}
	if [[ -z $series ]]; then
		find_mysql "${HOLDFAST_TEST_MYSQL:-}" "$cache/mariadb/usr/bin/mariadbd" "$(command -v mariadbd)" /usr/sbin/mariadbd && return
		install_cached mariadb unpack_mariadb && find_mysql "$cache/mariadb/usr/bin/mariadbd" && return
		series=8.0
	fi
	find_mysql "$cache/mysql-$series/bin/mysqld" && return
	install_cached "mysql-$series" from_conda "mysql-server=$series" && find_mysql "$cache/mysql-$series/bin/mysqld" && return
	say "Neither MariaDB nor MySQL $series was found or could be installed. Install one, set HOLDFAST_TEST_MYSQL"
	say "to the path of mariadbd or mysqld, and run this again."
	return 1
}

find_mysql() {
	local program version
	for program in "$@"; do
		[[ -f $program && -x $program ]] && version=$("$program" --version 2>/dev/null) || continue
		export HOLDFAST_TEST_MYSQL=$program
		version=${version#* Ver }
		say "Using ${version%% *} in $program"
		return
	done
	return 1
}

unpack_mariadb() {
	local libraries
	from_debian "$1" mariadb-server-core "" '^lib(aio|numa|uring|pcre2|pmem|ndctl|daxctl)' || return
	libraries=$(dirname "$1"/usr/lib/*/libpcre2-8.so.0)
	printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$1/usr/sbin/mariadbd" >"$1/usr/bin/mariadbd" &&
		chmod +x "$1/usr/bin/mariadbd"
}
