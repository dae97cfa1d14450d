// Package s3test runs private S3 servers for tests, on loopback only. The server is SeaweedFS.
//
// HOLDFAST_TEST_SEAWEEDFS names its program; scripts/test arranges it. Without the variable, a test that
// asks for a server is skipped, or fails if HOLDFAST_TEST_NO_SKIP is 1. The value "none" always skips it.
package s3test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	programVar = "HOLDFAST_TEST_SEAWEEDFS"
	region     = "us-east-1"

	// Bucket exists on every server. Tests that share a server keep apart by prefixes.
	Bucket = "shop-events"
)

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Main runs the tests, stops the shared server, and returns the exit code.
func Main(m *testing.M) int {
	code := m.Run()
	if shared.server != nil {
		if err := shared.server.box.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "s3test:", err)
			return 1
		}
	}
	return code
}

// Shared returns the test binary's common server, which starts on first use. It needs [Main].
func Shared(tb testing.TB) *Server {
	tb.Helper()
	program := programOrSkip(tb)
	shared.once.Do(func() { shared.server, shared.err = newServer(program) })
	check(tb, shared.err)
	return shared.server
}

// Start returns a new server that accepts writes. It is removed when the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s, err := newServer(programOrSkip(tb))
	check(tb, err)
	tb.Cleanup(func() { check(tb, s.box.Close()) })
	return s
}

// Addr returns the host:port of the S3 API.
func (s *Server) Addr() string { return s.addr }

// Kill crashes the server.
func (s *Server) Kill() { s.process.Kill() }

// Client returns a client that reaches the server at addr, which is its own or a proxy's. It may read, write and list,
// and tries each request once.
func (s *Server) Client(addr string) *s3.Client { return newClient(addr, s.user) }

func newClient(addr string, l login) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: new("http://" + addr), UsePathStyle: true, Region: region, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(l.AccessKey, l.SecretKey, ""),
	})
}

// Env returns the variables, as NAME=value, that give a process with no others the client of [Server.Client].
func (s *Server) Env(addr string) []string { return env(addr, s.user) }

// Setenv gives this process the variables of [Server.Env], and no other of the SDK's, until the test ends.
func (s *Server) Setenv(tb testing.TB, addr string) { setenv(tb, s.Env(addr)) }

// Isolate is [Server.Setenv] for a test that needs no real server.
func Isolate(tb testing.TB, addr string) { setenv(tb, env(addr, newLogin())) }

// env leaves the SDK no reason to read the user's files, or to ask any host but addr.
func env(addr string, l login) []string {
	return []string{
		"AWS_ENDPOINT_URL=http://" + addr, "AWS_REGION=" + region, "AWS_MAX_ATTEMPTS=1",
		"AWS_ACCESS_KEY_ID=" + l.AccessKey, "AWS_SECRET_ACCESS_KEY=" + l.SecretKey,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

func setenv(tb testing.TB, variables []string) {
	tb.Helper()
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); strings.HasPrefix(name, "AWS_") {
			tb.Setenv(name, "") // which puts it back afterwards
			check(tb, os.Unsetenv(name))
		}
	}
	for _, v := range variables {
		name, value, _ := strings.Cut(v, "=")
		tb.Setenv(name, value)
	}
}

func programOrSkip(tb testing.TB) string {
	tb.Helper()
	if program := os.Getenv(programVar); program == "none" {
		tb.Skip("needs SeaweedFS, and " + programVar + " is none")
	} else if program != "" {
		return program
	}
	const reason = "needs SeaweedFS, and " + programVar + " is unset: run scripts/test"
	if os.Getenv("HOLDFAST_TEST_NO_SKIP") == "1" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
	return ""
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("s3test: %v", err)
	}
}
