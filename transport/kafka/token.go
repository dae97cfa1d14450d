package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/holdfast/holdfast/internal/pace"
)

// Token is an OAuth 2 access token, for [Config.Token].
type Token struct {
	// Value is the token itself, of up to 256 KiB.
	Value string

	// Expires is when it ends. A new one is asked for after three quarters of the time until then, or if
	// a broker refuses it. If Expires is unset, one is asked for at each login.
	Expires time.Time

	// Extensions go to the broker beside it. Some hosted clusters want their own name there.
	Extensions map[string]string
}

const maxTokenBytes = 256 << 10 // half of what a broker reads of a login by default

// These forms are those of RFC 7628, as Kafka checks them.
var (
	tokenForm     = regexp.MustCompile(`^[-_.~+/a-zA-Z0-9]+=*$`)
	extensionForm = regexp.MustCompile(`^[A-Za-z]+=[\x20-\x7E\t\r\n]+$`)
)

// greeting returns the first message of a login. Its errors quote nothing of the token.
func (t Token) greeting() ([]byte, error) {
	value := strings.TrimPrefix(strings.TrimSpace(t.Value), "Bearer ") // as it comes from a file or a header
	switch {
	case value == "":
		return nil, errors.New("the token is empty")
	case len(value) > maxTokenBytes:
		return nil, fmt.Errorf("the token is %d bytes; the limit is %d", len(value), maxTokenBytes)
	case !tokenForm.MatchString(value):
		return nil, errors.New("the token has a character that OAUTHBEARER forbids")
	case !t.Expires.IsZero() && time.Now().After(t.Expires):
		return nil, fmt.Errorf("the token expired at %s", t.Expires.UTC().Format(time.RFC3339))
	}
	parts := []string{"n,,", "auth=Bearer " + value}
	for _, name := range slices.Sorted(maps.Keys(t.Extensions)) {
		pair := name + "=" + t.Extensions[name]
		if name == "auth" || strings.Contains(name, "=") || !extensionForm.MatchString(pair) {
			return nil, fmt.Errorf(`the token's extension %.64q needs a name of letters other than "auth", and a value of printable ASCII`, name)
		}
		parts = append(parts, pair)
	}
	return []byte(strings.Join(parts, "\x01") + "\x01\x01"), nil
}

// bearer is the SASL mechanism OAUTHBEARER, which kafka-go lacks. All connections share its token.
type bearer struct {
	source  func(context.Context) (Token, error)
	asking  chan struct{} // holds a token while source runs
	current atomic.Pointer[grant]
}

type grant struct {
	greeting       []byte
	renew, expires time.Time
}

func newBearer(c Config, user *url.Userinfo) (sasl.Mechanism, error) {
	b := &bearer{source: c.Token, asking: make(chan struct{}, 1)}
	password, _ := user.Password()
	switch {
	case c.SASL != "" && c.SASL != OAuthBearer:
		return nil, fmt.Errorf("a Token is for %q, but SASL is %q", OAuthBearer, c.SASL)
	case c.Token != nil && user != nil:
		return nil, errors.New("there is both a Token and a login in the URLs")
	case c.Token != nil:
		return b, nil
	case password == "":
		return nil, fmt.Errorf("%s needs Token, or a token as the password in the URLs", OAuthBearer)
	}
	fixed := Token{Value: password}
	b.source = func(context.Context) (Token, error) { return fixed, nil }
	_, err := fixed.greeting()
	return b, err
}

func (*bearer) Name() string { return string(OAuthBearer) }

// Start goes on with a token that is still valid if no fresh one can be had.
func (b *bearer) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	old := b.current.Load()
	if old != nil && time.Now().Before(old.renew) {
		return b, old.greeting, nil
	}
	deadline, _ := ctx.Deadline()
	if old != nil && deadline.Before(old.expires) { // leave time to log in with the old one
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	fresh, err := b.refresh(ctx)
	switch {
	case err == nil:
		return b, fresh.greeting, nil
	case old != nil && time.Now().Before(old.expires):
		return b, old.greeting, nil
	}
	return nil, nil, fmt.Errorf("get a token: %w", err)
}

// refresh calls the source, one call at a time. It returns when ctx ends, even if the source does not.
func (b *bearer) refresh(ctx context.Context) (*grant, error) {
	select {
	case b.asking <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var fresh *grant
	err, done := errors.New("the Token function panicked"), make(chan struct{})
	go func() {
		defer func() {
			_ = recover() // its value may hold a secret
			<-b.asking
			close(done)
		}()
		fresh, err = b.ask(ctx)
	}()
	if !pace.Wait(ctx, done) {
		return nil, context.Cause(ctx)
	}
	return fresh, err
}

func (b *bearer) ask(ctx context.Context) (*grant, error) {
	if g := b.current.Load(); g != nil && time.Now().Before(g.renew) {
		return g, nil // another login has just asked
	}
	token, err := b.source(ctx)
	if err != nil {
		return nil, err
	}
	g := &grant{expires: token.Expires, renew: renewal(time.Now(), max(time.Until(token.Expires), 0))}
	if g.greeting, err = token.greeting(); err != nil {
		return nil, err
	}
	b.current.Store(g)
	return g, nil
}

// Next takes any challenge for a refusal. A broker gives the reason in one, with no error code.
func (*bearer) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("wrong or expired token for SASL %s: the broker says %.200q", OAuthBearer, challenge)
	}
	return true, nil, nil
}
