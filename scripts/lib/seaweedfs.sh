# shellcheck shell=bash disable=SC2154
# Finds or installs SeaweedFS, the S3 server of internal/testkit/s3test. Source it after install.sh.

# The kit's flags, which keep the server on loopback, are those of this release. 4.18 holds up writes for its
# first 15 seconds, and leaves sockets in /tmp.
seaweedfs_series=4.09

# use_seaweedfs exports HOLDFAST_TEST_SEAWEEDFS.
use_seaweedfs() {
	find_seaweedfs && return
	install_cached "seaweedfs-$seaweedfs_series" from_conda "seaweedfs=$seaweedfs_series" && find_seaweedfs && return
	say "SeaweedFS $seaweedfs_series was not found and could not be installed. Do one of these:"
	say "  - Install micromamba, mamba or conda, and run this again."
	say "  - Install SeaweedFS yourself, and set HOLDFAST_TEST_SEAWEEDFS to the path of its program, weed."
	return 1
}

find_seaweedfs() {
	local weed
	for weed in "${HOLDFAST_TEST_SEAWEEDFS:-}" "$cache/seaweedfs-$seaweedfs_series/bin/weed"; do
		[[ -f $weed && -x $weed ]] || continue
		export HOLDFAST_TEST_SEAWEEDFS=$weed
		say "Using SeaweedFS in $weed"
		return
	done
	return 1
}
