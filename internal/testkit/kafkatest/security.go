package kafkatest

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
)

// The account that may do anything. It logs in with PLAIN, SCRAM, a token or a certificate.
const (
	User     = "app"
	Password = "s3/cret-pw"
)

// MaxLogin is how long a login on the SASL listener lasts: its connections.max.reauth.ms.
const MaxLogin = 3 * time.Second

var secureListeners = map[string]string{"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}

// Security is what a secure cluster adds.
type Security struct {
	// Certs has the brokers' certificate, and one for [User].
	Certs *testcert.Set

	cluster *Cluster
}

func newSecurity(c *Cluster) (*Security, error) {
	certs, err := testcert.New(c.box.Dir(), User)
	if err != nil {
		return nil, err
	}
	server := certs.ServerConfig().Certificates[0]
	keys, keysErr := pkcs12.Modern2023.Encode(server.PrivateKey, server.Leaf, nil, Password)
	roots, rootsErr := pkcs12.Modern2023.EncodeTrustStore([]*x509.Certificate{certs.CA()}, Password)
	return &Security{Certs: certs, cluster: c}, errors.Join(keysErr, rootsErr,
		os.WriteFile(c.box.Path("keys.p12"), keys, 0o600), os.WriteFile(c.box.Path("roots.p12"), roots, 0o600))
}

func (s *Security) config() string {
	authorizer := "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	if s.cluster.zooKeeper != "" {
		authorizer = "kafka.security.authorizer.AclAuthorizer"
	}
	var text strings.Builder
	fmt.Fprintf(&text, `
authorizer.class.name=%[1]s
super.users=User:ANONYMOUS;User:%[2]s;User:CN=%[2]s
ssl.keystore.type=PKCS12
ssl.keystore.location=%[3]s
ssl.keystore.password=%[5]s
ssl.truststore.type=PKCS12
ssl.truststore.location=%[4]s
ssl.truststore.password=%[5]s
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
`, authorizer, User, s.cluster.box.Path("keys.p12"), s.cluster.box.Path("roots.p12"), Password)
	const module = "org.apache.kafka.common.security."
	for mechanism, login := range map[string]string{
		"plain":         fmt.Sprintf("plain.PlainLoginModule required user_%s=%q", User, Password),
		"scram-sha-256": "scram.ScramLoginModule required",
		"scram-sha-512": "scram.ScramLoginModule required",
		"oauthbearer":   `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"`,
	} {
		for _, name := range []string{"sasl", "sasltls"} {
			fmt.Fprintf(&text, "listener.name.%s.%s.sasl.jaas.config=%s%s;\n", name, mechanism, module, login)
		}
		fmt.Fprintf(&text, "listener.name.sasl.%s.connections.max.reauth.ms=%d\n", mechanism, MaxLogin.Milliseconds())
	}
	return text.String()
}

// AddUser makes a SCRAM account with [Password], and no rights until it is given some.
func (s *Security) AddUser(tb testing.TB, user string) {
	tb.Helper()
	check.OK(tb, s.cluster.addScramUser(user))
}

func (c *Cluster) addScramUser(user string) error {
	var err error
	if c.zooKeeper != "" {
		err = c.runTool("kafka.admin.ConfigCommand", "--zookeeper", c.zooKeeper, "--alter", "--entity-type", "users", "--entity-name", user,
			"--add-config", fmt.Sprintf("SCRAM-SHA-256=[password=%[1]s],SCRAM-SHA-512=[password=%[1]s]", Password))
	} else {
		err = errors.Join(c.addScram(user, 1, sha256.New), c.addScram(user, 2, sha512.New))
	}
	if err != nil {
		return err
	}
	return c.await(func(ctx context.Context) error {
		login := scram.Auth{User: user, Pass: Password}.AsSha512Mechanism()
		client, err := kgo.NewClient(kgo.SeedBrokers(c.security.SASLAddr()), kgo.SASL(login))
		if err != nil {
			return err
		}
		defer client.Close()
		return client.Ping(ctx)
	})
}

func (c *Cluster) addScram(user string, mechanism int8, digest func() hash.Hash) error {
	const iterations, salt = 4096, "holdfast"
	salted, err := pbkdf2.Key(digest, Password, []byte(salt), iterations, digest().Size())
	if err != nil {
		return err
	}
	answer, err := (&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte(salt), SaltedPassword: salted,
	}}}).RequestWith(context.Background(), c.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(answer.Results[0].ErrorCode)
}

// Security returns nil unless the cluster is secure.
func (c *Cluster) Security() *Security { return c.security }

func (s *Security) addr(name string) string { return s.cluster.Nodes[0].listeners[name].addr }

// TLSAddr returns the host:port of a listener with TLS and no login.
func (s *Security) TLSAddr() string { return s.addr("TLS") }

// MutualAddr returns the host:port of a listener that wants a client's certificate.
func (s *Security) MutualAddr() string { return s.addr("MUTUAL") }

// SASLAddr returns the host:port of a listener with SASL and no TLS, whose logins end after [MaxLogin].
func (s *Security) SASLAddr() string { return s.addr("SASL") }

// SASLTLSAddr returns the host:port of a listener with SASL over TLS, as hosted clusters have.
func (s *Security) SASLTLSAddr() string { return s.addr("SASLTLS") }

// Token returns an unsigned OAuth token, which Kafka's default validator takes. Any name will do, so a test
// can have an account of its own, with no rights until it is given some.
func Token(user string, expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%.3f}`, user, time.Now().Add(-time.Hour).Unix(), float64(expires.UnixMilli())/1000)
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// Allow gives user rights on the topics or groups whose names begin with prefix, or on the cluster. The
// broker applies them a moment later.
func (s *Security) Allow(tb testing.TB, user string, kind kmsg.ACLResourceType, prefix string, operations ...kmsg.ACLOperation) {
	tb.Helper()
	pattern := kmsg.ACLResourcePatternTypePrefixed
	if kind == kmsg.ACLResourceTypeCluster {
		pattern, prefix = kmsg.ACLResourcePatternTypeLiteral, "kafka-cluster"
	}
	request := kmsg.NewPtrCreateACLsRequest()
	for _, operation := range operations {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kind, ResourceName: prefix, ResourcePatternType: pattern,
			Principal: "User:" + user, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	answer, err := request.RequestWith(tb.Context(), s.cluster.client)
	check.OK(tb, err)
	for _, result := range answer.Results {
		check.OK(tb, kerr.ErrorForCode(result.ErrorCode))
	}
}
