package testcert_test

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/testcert"
)

func TestServerIsTrustedUnderBothNames(t *testing.T) {
	set := newSet(t)
	for _, host := range []string{"127.0.0.1", "localhost"} {
		if name, err := handshake(t, set.ServerConfig(), set.ClientConfig(), host); name != "" || err != nil {
			t.Errorf("%s: client %q, error %v; want neither", host, name, err)
		}
	}
}

func TestMutualConfigNamesTheClient(t *testing.T) {
	set := newSet(t)
	if name, err := handshake(t, set.ServerConfig(), set.MutualConfig(), "localhost"); name != "alice" || err != nil {
		t.Errorf("client %q, error %v; want alice", name, err)
	}
}

func TestSetsDoNotTrustEachOther(t *testing.T) {
	_, err := handshake(t, newSet(t).ServerConfig(), newSet(t).ClientConfig(), "localhost")
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("handshake: %v, want a verification error", err)
	}
}

func newSet(t *testing.T) *testcert.Set {
	t.Helper()
	set, err := testcert.New(t.TempDir(), "alice")
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// handshake returns the client's common name as the server verified it.
func handshake(t *testing.T, server, client *tls.Config, host string) (string, error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	far, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()

	client.ServerName = host
	clientErr := make(chan error, 1)
	go func() { clientErr <- tls.Client(near, client).HandshakeContext(t.Context()) }()
	conn := tls.Server(far, server)
	if err := errors.Join(conn.HandshakeContext(t.Context()), <-clientErr); err != nil {
		return "", err
	}
	if chains := conn.ConnectionState().VerifiedChains; len(chains) > 0 {
		return chains[0][0].Subject.CommonName, nil
	}
	return "", nil
}
