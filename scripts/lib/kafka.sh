# shellcheck shell=bash disable=SC2154
# Finds or installs Apache Kafka and Java for internal/testkit/kafkatest. Source it after install.sh.

# The releases that are installed for a series. The first is the default.
kafka_releases=(4.4.0 2.4.1)

# use_kafka SERIES exports HOLDFAST_TEST_KAFKA and puts a JDK on PATH. With an
# empty SERIES, any Kafka that is installed will do.
use_kafka() {
	local series=$1 release
	use_java || return
	find_kafka "$series" && return
	for release in "${kafka_releases[@]}" "$series"; do
		in_series "$release" "$series" && break
	done
	use_maven && install_cached "kafka-$release" from_maven "$release" && find_kafka "$series" && return

	say "Apache Kafka${series:+ $series} was not found and could not be installed. Do one of these:"
	say "  - Install Maven, give KAFKA_VERSION a whole version if you set it, and run this again."
	say "  - Unpack a release of Kafka, and set HOLDFAST_TEST_KAFKA to its libs directory."
	return 1
}

find_kafka() {
	local series=$1 dir jar version on_path=
	if have kafka-server-start.sh; then
		on_path=$(dirname "$(readlink -f "$(command -v kafka-server-start.sh)")")/../libs
	fi
	for dir in "${HOLDFAST_TEST_KAFKA:-}" "$on_path" "$cache/kafka-${kafka_releases[0]}" ${series:+"$cache"/kafka-*}; do
		jar=("$dir"/kafka-clients-*[0-9].jar)
		[[ -f ${jar[0]} ]] || continue
		version=${jar[0]##*/kafka-clients-} && version=${version%.jar}
		in_series "$version" "$series" || continue
		HOLDFAST_TEST_KAFKA=$(cd "$dir" && pwd) && export HOLDFAST_TEST_KAFKA
		say "Using Apache Kafka $version in $dir"
		return
	done
	return 1
}

# from_maven DIR VERSION is an installer for Apache's build of the broker, which comes with no logger.
from_maven() (
	root=$1 version=$2 logger=org.apache.logging.log4j:log4j-slf4j-impl:2.25.5
	((${version%%.*} >= 4)) || logger=org.slf4j:slf4j-reload4j:1.7.36
	say "Fetching Apache Kafka $version with Maven into $cache"
	mkdir -p "$root" && trust_system_roots "$root" && cd "$root" || exit
	{
		echo '<project><modelVersion>4.0.0</modelVersion><groupId>holdfast</groupId><artifactId>kafka</artifactId><version>1</version><dependencies>'
		for artifact in "org.apache.kafka:kafka_2.13:$version" "$logger"; do
			IFS=: read -r group name number <<<"$artifact"
			echo "<dependency><groupId>$group</groupId><artifactId>$name</artifactId><version>$number</version></dependency>"
		done
		echo '</dependencies></project>'
	} >pom.xml
	mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=.
)

# trust_system_roots DIR has Maven trust what the system does, if its JDK is one that use_java installed.
# Debian's then has no certificates, and conda's lacks those of a company's proxy.
trust_system_roots() {
	local bundle
	[[ $JAVA_HOME == "$(readlink -f "$cache")"/* ]] || return 0
	for bundle in "${SSL_CERT_FILE:-}" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
		[[ -f $bundle ]] || continue
		export MAVEN_OPTS="-Djavax.net.ssl.trustStore=roots.jks ${MAVEN_OPTS:-}"
		java scripts/lib/TrustStore.java "$bundle" "$1/roots.jks"
		return
	done
}

# use_java puts a JDK of version 17 or later on PATH. The tests compile a client with it.
use_java() {
	find_java && return
	install_cached java from_conda openjdk=17 && find_java && return
	install_cached java unpack_java && find_java && return
	say "Java was not found and could not be installed. Put a JDK of version 17 or later on PATH, and run this again."
	return 1
}

find_java() {
	local javac version
	for javac in ${JAVA_HOME:+"$JAVA_HOME/bin/javac"} "$(command -v javac)" "$cache"/java/{lib/jvm,usr/lib/jvm/*}/bin/javac; do
		version=$("$javac" -version 2>/dev/null) && [[ $version =~ ^javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 17)) || continue
		JAVA_HOME=$(dirname "$(dirname "$(readlink -f "$javac")")")
		export JAVA_HOME PATH=$JAVA_HOME/bin:$PATH
		return
	done
	return 1
}

unpack_java() {
	from_debian "$1" default-jdk-headless "" '^openjdk-' && relink "$1"
}

use_maven() {
	local mvn
	have mvn && return
	[[ -e $cache/maven ]] || install_cached maven from_conda maven || install_cached maven unpack_maven || return
	for mvn in "$cache"/maven/{bin,usr/share/maven/bin}/mvn; do
		[[ -x $mvn ]] && PATH=$PATH:${mvn%/*} && return
	done
	return 1
}

unpack_maven() {
	from_debian "$1" maven "" '^lib.*-java$' && relink "$1"
}

# relink DIR points the absolute links that Debian's packages have at their own files in DIR.
relink() {
	local link target
	while IFS= read -r link; do
		target=$1$(readlink "$link")
		[[ ! -e $target && ! -L $target ]] || ln -sfn "$target" "$link" || return
	done < <(find "$1" -type l -lname '/*')
}
