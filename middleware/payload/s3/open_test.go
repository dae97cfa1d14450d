package s3_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/s3test"
	"github.com/holdfast/holdfast/middleware/payload/s3"
)

func TestSpellingsOfAURLOpenTheSameStore(t *testing.T) {
	server := s3test.Shared(t)
	check.OK(t, newStore(t, "my shop/bodies").Put(t.Context(), "a", []byte("one")))
	server.Setenv(t, server.Addr())
	for _, url := range []string{
		"s3://shop-events/my shop/bodies", "s3://shop-events/my%20shop/bodies/", " S3://shop-events//my shop/bodies\r\n",
		"s3://shop-events/my shop/bodies?region=us-east-1&path_style=true",
	} {
		store, err := s3.Open(t.Context(), url)
		check.OK(t, err)
		check.Equal(t, "the body at "+url, read(t, store, "a"), "one")
	}
}

func TestAnEndpointInTheURLWinsAndNeedsNoRegion(t *testing.T) {
	server := s3test.Shared(t)
	server.Setenv(t, faultnet.DeadAddr(t))
	t.Setenv("AWS_REGION", "")
	store, err := s3.Open(t.Context(), "s3://shop-events?endpoint=http://"+server.Addr()+"/")
	check.OK(t, err)
	check.OK(t, store.Put(t.Context(), "top", []byte("one")))
	check.List(t, "the names at the top", list(t, newStore(t, "")), "top")
}

func TestAnotherServerGetsTheBucketInThePathAndNoChecksum(t *testing.T) {
	var requests check.Record[*http.Request]
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { requests.Add(r.Clone(t.Context())) }))
	defer server.Close()
	s3test.Isolate(t, server.Listener.Addr().String())
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	check.OK(t, err)

	// With an address for a host, the SDK would put the bucket in the path anyway.
	store, err := s3.Open(t.Context(), "s3://bucket/prefix?region=eu-west-1&endpoint=http://localhost:"+port)
	check.OK(t, err)
	check.OK(t, store.Put(t.Context(), "a", []byte("one")))
	r := requests.All()[0]
	check.Equal(t, "the path", r.URL.Path, "/bucket/prefix/a")
	check.Equal(t, "the checksum", r.Header.Get("X-Amz-Checksum-Crc32"), "")
	check.Contains(t, r.Header.Get("Authorization"), "/eu-west-1/")
}

func TestABadURLIsRefusedByCauseWithoutItsSecret(t *testing.T) {
	s3test.Isolate(t, faultnet.DeadAddr(t))
	for url, mention := range map[string]string{
		"":                                   "like s3://bucket/prefix",
		"bucket/prefix":                      "like s3://bucket/prefix",
		"s3:///prefix":                       "like s3://bucket/prefix",
		"https://ada:hunter2@127.0.0.1/b":    "like s3://bucket/prefix",
		"s3://b/100%":                        "%25",
		"s3://ada:hunter2@b/p":               "no login",
		"s3://ada:hunter2/x@b/p":             "no login",
		"s3://ada:12/hunter2@b/p":            "no login",
		"s3://127.0.0.1:9000/b":              "endpoint=",
		"s3://b/p#1":                         "%23",
		"s3://b/a/../c":                      `".."`,
		"s3://b/a//c":                        `""`,
		"s3://b/" + strings.Repeat("p", 800): "limit is 768",
		"s3://b,c/p":                         "the bucket must be",
		"s3://b/p?secret=hunter2":            "region, endpoint and path_style",
		"s3://b/p?region=":                   "one value",
		"s3://b/p?region=a&region=b":         "one value",
		"s3://b/p?path_style=maybe":          "true or false",
		"s3://b/p?endpoint=127.0.0.1:9000":   "like https://host:9000",
		"s3://b/p?endpoint=http://ada:hunter2@127.0.0.1": "no login",
	} {
		_, err := s3.Open(t.Context(), url)
		if check.Names(t, err, mention); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error has the secret: %v", err)
		}
	}
	_, err := s3.New(nil, "b", "p")
	check.Names(t, err, "client is nil")
}

func TestWhatACredentialProcessPrintsStaysOutOfErrors(t *testing.T) {
	s3test.Isolate(t, faultnet.DeadAddr(t))
	settings := filepath.Join(t.TempDir(), "config")
	check.OK(t, os.WriteFile(settings, []byte("[profile shop]\ncredential_process = echo SecretAccessKey: hunter2\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", settings)
	t.Setenv("AWS_PROFILE", "shop")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	store, err := s3.Open(t.Context(), "s3://b/p")
	check.OK(t, err)
	_, err = store.Get(t.Context(), "a")
	if check.Names(t, err, "credential_process"); strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error has the secret: %v", err)
	}
}
