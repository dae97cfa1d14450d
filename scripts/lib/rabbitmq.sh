# shellcheck shell=bash disable=SC2154
# Finds or installs RabbitMQ for internal/testkit/rabbittest. Source it after install.sh.

preferred_rabbitmq=4.2

# use_rabbitmq SERIES exports HOLDFAST_TEST_RABBITMQ and puts the matching erl
# on PATH. With an empty SERIES, any version will do if the preferred one cannot
# be had.
use_rabbitmq() {
	local series=$1 given=${HOLDFAST_TEST_RABBITMQ:-}
	if [[ -n $given ]]; then
		select_rabbitmq "$given" "$series" && return
		say "HOLDFAST_TEST_RABBITMQ=$given holds no usable RabbitMQ${series:+ $series}; looking elsewhere"
	fi
	if [[ -z $series ]]; then
		find_rabbitmq "$preferred_rabbitmq" || conda_rabbitmq "$preferred_rabbitmq" && return
	fi
	find_rabbitmq "$series" || conda_rabbitmq "$series" || debian_rabbitmq "$series" && return

	say "RabbitMQ${series:+ $series} was not found and could not be installed. Do one of these:"
	say "  - Install micromamba, mamba or conda, and run this again."
	say "  - Install RabbitMQ and Erlang yourself, put erl, epmd and erl_call on PATH, and set"
	say "    HOLDFAST_TEST_RABBITMQ to the sbin directory that holds rabbitmq-server, rabbitmqctl and rabbitmq-env."
	return 1
}

conda_rabbitmq() {
	install_cached "rabbitmq-${1:-any}" from_conda "rabbitmq-server${1:+=$1}" && find_rabbitmq "$1"
}

debian_rabbitmq() {
	install_cached rabbitmq-debian unpack_rabbitmq "$1" && find_rabbitmq "$1"
}

unpack_rabbitmq() {
	local erlang=$1/usr/lib/erlang
	from_debian "$1" rabbitmq-server "$2" '^erlang-' || return
	# Debian's erl has its usual home written in.
	sed -i --follow-symlinks "s|ROOTDIR=/usr/lib/erlang|ROOTDIR='$erlang'|" "$erlang/bin/erl" &&
		"$erlang/bin/erl" -noinput -s erlang halt
}

find_rabbitmq() {
	local dir on_path=
	if have rabbitmq-server; then
		on_path=$(dirname "$(readlink -f "$(command -v rabbitmq-server)")")
	fi
	for dir in \
		"$cache"/rabbitmq-*/lib/rabbitmq/sbin \
		"$on_path" \
		/usr/lib/rabbitmq/lib/rabbitmq_server-*/sbin \
		"$cache"/rabbitmq-debian/usr/lib/rabbitmq/lib/rabbitmq_server-*/sbin; do
		select_rabbitmq "$dir" "$1" && return
	done
	return 1
}

# select_rabbitmq DIR SERIES takes DIR if it holds the real scripts of SERIES.
# The wrappers that packages put on PATH will not do: they change user or directory.
select_rabbitmq() {
	local dir=$1 series=$2 plugin version erlang
	[[ -x $dir/rabbitmq-server && -x $dir/rabbitmqctl && -f $dir/rabbitmq-env ]] || return
	dir=$(dirname "$(readlink -f "$dir/rabbitmq-env")")
	plugin=("$dir"/../plugins/rabbit_common-*)
	[[ -e ${plugin[0]} ]] || return
	version=${plugin[0]##*/rabbit_common-}
	in_series "$version" "$series" || return

	# Each series needs its own Erlang: conda's and Debian's lie beside it.
	erlang=${dir%%/lib/rabbitmq/*}/lib/erlang/bin
	if [[ -x $erlang/erl ]]; then
		PATH=$erlang:$PATH
	fi
	have erl && have epmd && have erl_call || return
	export HOLDFAST_TEST_RABBITMQ=$dir
	say "Using RabbitMQ $version in $dir"
}
