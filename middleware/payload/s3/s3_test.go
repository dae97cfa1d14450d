package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/s3test"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/payload/s3"
)

func TestMain(m *testing.M) { os.Exit(s3test.Main(m)) }

// storeAt returns a store on the shared server, reached at addr.
func storeAt(t *testing.T, addr, prefix string) *s3.Store {
	t.Helper()
	store, err := s3.New(s3test.Shared(t).Client(addr), s3test.Bucket, prefix)
	check.OK(t, err)
	return store
}

func newStore(t *testing.T, prefix string) *s3.Store {
	t.Helper()
	return storeAt(t, s3test.Shared(t).Addr(), prefix)
}

func read(t *testing.T, store payload.Store, name string) string {
	t.Helper()
	r, err := store.Get(t.Context(), name)
	check.OK(t, err)
	defer r.Close()
	body, err := io.ReadAll(r)
	check.OK(t, err)
	return string(body)
}

func list(t *testing.T, store payload.PrunableStore) (names []string) {
	t.Helper()
	for name, err := range store.List(t.Context()) {
		check.OK(t, err)
		names = append(names, name)
	}
	return slices.Sorted(slices.Values(names))
}

func noise(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return body
}

func TestABodyIsThereUntilItIsDeleted(t *testing.T) {
	store := newStore(t, t.Name())
	_, err := store.Get(t.Context(), "a")
	check.Is(t, err, payload.ErrMissing)

	check.OK(t, store.Put(t.Context(), "a", []byte("one")))
	check.OK(t, store.Put(t.Context(), "empty", nil))
	check.Equal(t, "the body", read(t, store, "a"), "one")
	check.Equal(t, "the empty body", read(t, store, "empty"), "")

	for range 2 {
		check.OK(t, store.Delete(t.Context(), "a"))
	}
	_, err = store.Get(t.Context(), "a")
	check.Is(t, err, payload.ErrMissing)
	check.List(t, "the names", list(t, store), "empty")
}

func TestListingGoesPastOnePage(t *testing.T) {
	store := newStore(t, t.Name())
	var want []string
	var writing errgroup.Group
	writing.SetLimit(8)
	for i := range 1010 { // a page has 1,000
		name := fmt.Sprintf("%04d", i)
		want = append(want, name)
		writing.Go(func() error { return store.Put(t.Context(), name, nil) })
	}
	check.OK(t, writing.Wait())
	got := list(t, store)
	if !slices.Equal(got, want) {
		t.Errorf("got %d names; want %d, each once", len(got), len(want))
	}
	for name, err := range store.List(t.Context()) {
		check.OK(t, err)
		check.Equal(t, "the first name", name, "0000")
		break
	}
}

func TestNothingOutsideThePrefixIsTouched(t *testing.T) {
	server := s3test.Shared(t)
	store := newStore(t, "shop/bodies")
	neighbours := []*s3.Store{newStore(t, "shop"), newStore(t, "shop/bodies-2"), newStore(t, "shop/bodies/inner")}
	for _, n := range neighbours {
		check.OK(t, n.Put(t.Context(), "theirs", []byte("kept")))
	}
	_, err := server.Client(server.Addr()).PutObject(t.Context(), &awss3.PutObjectInput{Bucket: new(s3test.Bucket), Key: new("shop/bodies/notes.txt")})
	check.OK(t, err)
	check.OK(t, store.Put(t.Context(), "ours", nil))
	check.List(t, "the names", list(t, store), "ours")

	for _, name := range []string{"", ".", "..", "../theirs", "/../theirs", "..%2Ftheirs", `..\theirs`, "inner/theirs", "ours\n", "ours?acl", strings.Repeat("a", 256)} {
		_, err := store.Get(t.Context(), name)
		for _, err := range []error{err, store.Put(t.Context(), name, []byte("changed")), store.Delete(t.Context(), name)} {
			check.Names(t, err, "not the name of a body")
		}
	}
	for _, n := range neighbours {
		check.Equal(t, "a neighbour's body", read(t, n, "theirs"), "kept")
	}
}

func TestOnlyAnAbsentObjectIsMissing(t *testing.T) {
	server := s3test.Shared(t)
	notS3 := httptest.NewServer(http.NotFoundHandler())
	defer notS3.Close()
	stopped := s3test.Start(t)
	stopped.Kill()

	const wrongSecret = "a-wrong-secret"
	for name, c := range map[string]struct{ addr, bucket, variable, mention string }{
		"a missing bucket":        {addr: server.Addr(), bucket: "no-such-bucket", mention: "NoSuchBucket"},
		"a wrong secret":          {addr: server.Addr(), bucket: s3test.Bucket, variable: "AWS_SECRET_ACCESS_KEY", mention: "SignatureDoesNotMatch"},
		"an unknown login":        {addr: server.Addr(), bucket: s3test.Bucket, variable: "AWS_ACCESS_KEY_ID", mention: "InvalidAccessKeyId"},
		"a stopped server":        {addr: stopped.Addr(), bucket: s3test.Bucket, mention: "refused"},
		"a server that is not S3": {addr: notS3.Listener.Addr().String(), bucket: s3test.Bucket, mention: "404"},
	} {
		t.Run(name, func(t *testing.T) {
			server.Setenv(t, c.addr)
			if c.variable != "" {
				t.Setenv(c.variable, wrongSecret)
			}
			store, err := s3.Open(t.Context(), "s3://"+c.bucket+"/absent")
			check.OK(t, err)
			_, err = store.Get(t.Context(), "a")
			check.Names(t, err, c.mention, "s3://"+c.bucket+"/absent/a")
			if errors.Is(err, payload.ErrMissing) || strings.Contains(err.Error(), os.Getenv("AWS_SECRET_ACCESS_KEY")) {
				t.Errorf("the error is ErrMissing, or has the secret: %v", err)
			}
			if store.Put(t.Context(), "a", []byte("a")) == nil {
				t.Error("Put reported success")
			}
			var listErr error
			for _, listErr = range store.List(t.Context()) {
			}
			check.Names(t, listErr, c.mention)
		})
	}
}

func TestABodyCrossesASlowLinkOnce(t *testing.T) {
	proxy := faultnet.New(t, s3test.Shared(t).Addr())
	wire := faultnet.NewWire(faultnet.Shape{RoundTrip: 150 * time.Millisecond, BitsPerSecond: 20_000_000})
	proxy.Over(wire)
	s3test.Shared(t).Setenv(t, proxy.Addr())
	t.Setenv("AWS_MAX_ATTEMPTS", "3")
	store, err := s3.Open(t.Context(), "s3://"+s3test.Bucket+"/"+t.Name())
	check.OK(t, err)

	body := noise(3 << 20) // above the size at which the SDK waits for 100 Continue
	check.OK(t, store.Put(t.Context(), "a", body))
	if !bytes.Equal([]byte(read(t, store, "a")), body) {
		t.Error("the body has changed")
	}
	if most := len(body) + 16<<10; wire.BytesUp() > most || wire.BytesDown() > most {
		t.Errorf("%d bytes went up and %d came down, for a body of %d", wire.BytesUp(), wire.BytesDown(), len(body))
	}
}
