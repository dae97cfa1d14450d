# shellcheck shell=bash disable=SC2154
# Installs Spring AMQP and Spring for Apache Kafka, which e2e/ is tested against. Source it after kafka.sh.

# use_spring exports HOLDFAST_TEST_SPRING, the directory of the jars, and puts a JDK on PATH.
use_spring() {
	local name
	name=spring-$(cat scripts/lib/spring/{pom.xml,jars.sha256} | cksum | cut -d ' ' -f 1)
	use_java || return
	if [[ -e $cache/$name ]] || { use_maven && install_cached "$name" fetch_spring; }; then
		export HOLDFAST_TEST_SPRING=$cache/$name
		say "Using Spring in $HOLDFAST_TEST_SPRING"
		return
	fi
	say "Spring's jars could not be installed. Check that Maven can reach its registry, and run this again."
	return 1
}

fetch_spring() (
	root=$1 pinned=$PWD/scripts/lib/spring
	say "Fetching Spring with Maven into $cache"
	mkdir -p "$root" && trust_system_roots "$root" && cd "$root" && cp "$pinned/pom.xml" . || exit
	mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=. || exit

	# The lists are compared whole, so that a jar which is not pinned is refused too.
	sum=(sha256sum)
	have sha256sum || sum=(shasum -a 256)
	diff <(sort "$pinned/jars.sha256") <("${sum[@]}" -- *.jar | sort) && exit
	say "The jars are not those of scripts/lib/spring/jars.sha256."
	exit 1
)
