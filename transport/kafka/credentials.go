package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/holdfast/holdfast/internal/driver/login"
	"github.com/holdfast/holdfast/transport"
)

// These forms are those of RFC 7628, as Kafka checks them.
var (
	tokenForm     = regexp.MustCompile(`^[-_.~+/a-zA-Z0-9]+=*$`)
	extensionForm = regexp.MustCompile(`^[A-Za-z]+=[\x20-\x7E\t\r\n]+$`)
)

// account is what all of a transport's connections log in with.
type account struct {
	*login.Source
	kind       Mechanism
	user       string // of the URLs
	extensions []string
	last       atomic.Pointer[prepared] // kept because SCRAM's keys are slow to derive
}

type prepared struct {
	user, secret string
	sasl.Mechanism
}

// newAccount returns nil if c has no login.
func newAccount(c Config, user *url.Userinfo) (*account, error) {
	a := &account{kind: cmp.Or(Mechanism(strings.ToUpper(string(c.SASL))), Plain), user: user.Username()}
	password, _ := user.Password()
	switch {
	case !slices.Contains([]Mechanism{Plain, ScramSHA256, ScramSHA512, OAuthBearer}, a.kind):
		return nil, fmt.Errorf("SASL is %q; it must be %q, %q, %q or %q", c.SASL, Plain, ScramSHA256, ScramSHA512, OAuthBearer)
	case len(c.OAuthExtensions) > 0 && a.kind != OAuthBearer:
		return nil, fmt.Errorf("OAuthExtensions are for %q, but SASL is %q", OAuthBearer, c.SASL)
	case c.Credentials != nil && password != "":
		return nil, errors.New("there are both Credentials and a password in the URLs; keep one")
	case c.Credentials != nil:
	case user == nil && c.SASL == "":
		return nil, nil
	case a.kind == OAuthBearer && password == "":
		return nil, fmt.Errorf("%s needs Credentials, or a token as the password in the URLs", OAuthBearer)
	case a.kind != OAuthBearer && (a.user == "" || password == ""):
		return nil, errors.New("SASL needs Credentials, or both a user and a password in the URLs")
	}
	for _, name := range slices.Sorted(maps.Keys(c.OAuthExtensions)) {
		pair := name + "=" + c.OAuthExtensions[name]
		if name == "auth" || strings.Contains(name, "=") || !extensionForm.MatchString(pair) {
			return nil, fmt.Errorf(`OAuthExtensions[%.64q] needs a name of letters other than "auth", and a value of printable ASCII`, name)
		}
		a.extensions = append(a.extensions, pair)
	}
	if c.Credentials != nil {
		a.Source = login.New(c.Credentials)
		return a, nil
	}
	_, err := a.prepare(transport.Credentials{Secret: password})
	return a, err
}

// mechanism returns the way to log a new connection in, and what to call if the broker refuses it.
func (a *account) mechanism(ctx context.Context) (m sasl.Mechanism, refused func(), err error) {
	if a.Source == nil {
		return a.last.Load().Mechanism, func() {}, nil
	}
	grant, err := a.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	if m, err = a.prepare(grant.Credentials); err != nil {
		a.Refused(grant)
	}
	return m, func() { a.Refused(grant) }, err
}

// prepare quotes nothing of the secret in its errors.
func (a *account) prepare(c transport.Credentials) (m sasl.Mechanism, err error) {
	user := cmp.Or(c.User, a.user)
	if last := a.last.Load(); last != nil && last.user == user && last.secret == c.Secret {
		return last.Mechanism, nil
	}
	switch {
	case a.kind == OAuthBearer:
		token := strings.TrimPrefix(strings.TrimSpace(c.Secret), "Bearer ") // as it comes from a file or a header
		if !tokenForm.MatchString(token) {
			return nil, errors.New("the token has a character that OAUTHBEARER forbids")
		}
		m = bearer(strings.Join(append([]string{"n,,", "auth=Bearer " + token}, a.extensions...), "\x01") + "\x01\x01")
	case user == "":
		return nil, fmt.Errorf("SASL %s needs a user, in the Credentials or the URLs", a.kind)
	case a.kind == Plain:
		if strings.Contains(user+c.Secret, "\x00") {
			return nil, errors.New("the user or password has a character that PLAIN forbids")
		}
		m = plain.Mechanism{Username: user, Password: c.Secret}
	default:
		algorithm := map[Mechanism]scram.Algorithm{ScramSHA256: scram.SHA256, ScramSHA512: scram.SHA512}[a.kind]
		if m, err = scram.Mechanism(algorithm, user, c.Secret); err != nil { // its text quotes the password
			return nil, errors.New("the user or password has a character that SCRAM forbids")
		}
	}
	a.last.Store(&prepared{user, c.Secret, m})
	return m, nil
}

// bearer is the SASL mechanism OAUTHBEARER, which kafka-go lacks. Its value is the login's first message.
type bearer string

func (bearer) Name() string { return string(OAuthBearer) }

func (b bearer) Start(context.Context) (sasl.StateMachine, []byte, error) { return b, []byte(b), nil }

// Next takes any challenge for a refusal. A broker gives the reason in one, with no error code.
func (bearer) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("wrong or expired token for SASL %s: the broker says %.200q", OAuthBearer, challenge)
	}
	return true, nil, nil
}
