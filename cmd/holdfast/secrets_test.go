package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
)

func runWith(t *testing.T, envURL string, args ...string) (status int, output string) {
	return runIn(t, map[string]string{urlVariable: envURL}, args...)
}

func runIn(t *testing.T, env map[string]string, args ...string) (status int, output string) {
	var out strings.Builder
	status = run(t.Context(), process{
		args: args, lookupEnv: lookIn(env), stdin: strings.NewReader(""), stdout: &out, stderr: &out, newTransport: openBroker,
	})
	return status, out.String()
}

func TestNoOutputHoldsAPassword(t *testing.T) {
	dead := faultnet.DeadAddr(t)
	for _, login := range []string{
		"amqp://ada:ZqZq@", "amqp://:ZqZq@", "ada:ZqZq@", "amqp:/ada:ZqZq@",
		"amqp://ada:Zq=Zq@", "amqp://ada:Zq@Zq:Zq@", "amqp://ada:Zq Zq@", "amqp://ada:Zq\"\x01Zq@",
		"amqp://ada:Zq%Zq@", "ada:Zq://Zq@", "ada:" + strings.Repeat("Zq", 200) + "@",
	} {
		url := login + dead
		for _, args := range [][]string{
			{url},
			{"help", url},
			{"publish", "--help"},
			{"publish", "t"},
			{"publish", url},
			{"publish", url, "t"},
			{"tail", url},
			{"tail", "t", "--url", url},
			{"tail", "t", "-url=" + url},
			{"tail", "t", "--url:" + url},
			{"tail", "t", "---url=" + url},
			{"tail", "t", "--count", url},
			{"tail", "t", "--json=" + url},
			{"tail", "t", "--url", "amqp://" + dead, "--namespace", url},
			{"publish", "t", "--timeout", url},
			{"publish", "t", "--header", url},
		} {
			if _, out := runWith(t, url, args...); strings.Contains(out, "Zq") {
				t.Errorf("%.80q printed:\n%.300s", args, out)
			}
		}
	}
}

func TestNoOutputHoldsADatabasePassword(t *testing.T) {
	dead := faultnet.DeadAddr(t)
	for _, db := range []string{
		"postgres://ada:ZqZq@" + dead + "/db", "POSTGRESQL://ada:Zq%5AqZq@" + dead, "postgres://ada:Zq%Zq@" + dead,
		"postgres://ada:1/Zq@" + dead, "postgres://ada:Zq@Zq@" + dead, "postgres:/ada:ZqZq@" + dead, "mysql://ada:ZqZq@" + dead,
		"postgres://" + dead + "/db?password=ZqZq", "postgres://" + dead + "/db?sslmode=x&password=ZqZq", "user=ada Password = 'Zq Zq'",
	} {
		for _, args := range [][]string{{"events", "list"}, {"events", "list", "--db", db}, {"events", "list", db}, {"events", "list", "--limit", db}} {
			if status, out := runIn(t, map[string]string{dbVariable: db}, args...); status != 1 || strings.Contains(out, "Zq") {
				t.Errorf("%q with %q gave %d and:\n%s", args, db, status, out)
			}
		}
	}
}

func TestAPasswordThatIsACommonWordLeavesOtherTextAlone(t *testing.T) {
	got := findSecrets([]string{"amqp://guest:guest@host"}).hide("user guest: amqp://guest:guest@host")
	if want := "user guest: amqp://guest:xxxxx@host"; got != want {
		t.Errorf("got %q; want %q", got, want)
	}
}

func TestAMissingOrMisplacedURLIsExplained(t *testing.T) {
	for mention, args := range map[string][]string{
		"give --url or set HOLDFAST_URL": {"publish", "t"},
		"a URL in place of TOPIC":        {"publish", "amqp://host", "t"},
		"must start with amqp://":        {"tail", "t", "--url", "host:5672"},
	} {
		if status, out := runWith(t, "", args...); status != 1 || !strings.Contains(out, mention) {
			t.Errorf("%q gave %d and %q", args, status, out)
		}
	}
}

func TestErrorsHoldNoRawControlCharacter(t *testing.T) {
	if _, out := runWith(t, "", "tail", "--\x1b[2J"); !strings.Contains(out, `--\x1b[2J`) {
		t.Errorf("got %q", out)
	}
}

func TestTheVariableMayListSeveralURLs(t *testing.T) {
	if got := splitURLs(" amqp://a\namqp://b "); !slices.Equal(got, []string{"amqp://a", "amqp://b"}) {
		t.Errorf("got %q", got)
	}
}
