# shellcheck shell=bash disable=SC2154
# Finds or installs Chromium, for the tests that need a browser. Source it after install.sh.

# use_chromium exports HOLDFAST_TEST_CHROMIUM.
use_chromium() {
	find_chromium && return
	install_cached chromium unpack_chromium && find_chromium && return
	say "Chromium was not found and could not be installed. Install it or Chrome, set"
	say "HOLDFAST_TEST_CHROMIUM to the program's path, and run this again."
	return 1
}

find_chromium() {
	local program version
	for program in "${HOLDFAST_TEST_CHROMIUM:-}" chromium chromium-browser google-chrome \
		"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" "$cache/chromium/bin/chromium"; do
		program=$(command -v "$program") && version=$("$program" --version 2>/dev/null) || continue
		[[ $program == /* ]] || program=$PWD/$program # each test runs in its package's directory
		export HOLDFAST_TEST_CHROMIUM=$program
		say "Using ${version% } at $program"
		return
	done
	return 1
}

unpack_chromium() {
	local libraries
	# Every library but libc6, which has to match the system's loader.
	from_debian "$1" chromium "" '^(chromium-common|fonts-dejavu|zlib|lib([^c]|c[^6-]))' || return
	from_debian "$1" fonts-inter "" '^fonts-inter' || return
	libraries=$(printf '%s:' "$1"/{usr/,}lib/*-linux-gnu* "$1"/usr/lib/*/pulseaudio)
	mkdir -p "$1/bin" && chromium_fonts >"$1/fonts.conf" || return
	printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q FONTCONFIG_FILE=%q exec %q "$@"\n' \
		"${libraries%:}" "$1/fonts.conf" "$1/usr/lib/chromium/chromium" >"$1/bin/chromium" &&
		chmod +x "$1/bin/chromium" && "$1/bin/chromium" --version
}

# chromium_fonts prints a configuration with the unpacked fonts only, so that pages look the same on every machine.
chromium_fonts() {
	cat <<-'END'
		<?xml version="1.0"?>
		<fontconfig>
		  <dir prefix="relative">usr/share/fonts</dir>
		  <cachedir prefix="xdg">holdfast/fontconfig</cachedir>
	END
	# Chromium asks for Arial when a page says sans-serif, and for sans when it says system-ui.
	printf '  <alias binding="same"><family>%s</family><prefer><family>%s</family></prefer></alias>\n' \
		sans-serif Inter system-ui Inter sans Inter Arial Inter \
		monospace "DejaVu Sans Mono" ui-monospace "DejaVu Sans Mono" \
		serif "DejaVu Serif" "Times New Roman" "DejaVu Serif"
	echo '</fontconfig>'
}
