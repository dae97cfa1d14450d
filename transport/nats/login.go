package nats

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/internal/driver/login"
)

// secrets are the settings that say how to log in to one node.
type secrets struct {
	user, password string
	hasPassword    bool
	token          string
	credentialFile string
	nkeyFile       string
}

// identity is one way to log in.
type identity struct {
	option natsgo.Option // nil for none
	offers string        // in words
	grant  *login.Grant  // nil unless Config.Credentials supplied it
}

// identity reads the files, or asks source if that is not nil. It is called at each connect.
func (s secrets) identity(ctx context.Context, source *login.Source) (id identity, err error) {
	switch token := cmp.Or(s.token, s.user); {
	case source != nil:
		grant, err := source.Get(ctx)
		if err != nil {
			return id, err
		}
		id, err = s.supplied(cmp.Or(grant.User, s.user), grant.Secret)
		id.grant = grant
		return id, err
	case s.hasPassword:
		return identity{option: natsgo.UserInfo(s.user, s.password), offers: "user name or password"}, nil
	case token != "":
		return identity{option: natsgo.Token(token), offers: "token"}, nil
	case s.credentialFile != "":
		found, err := readKeys(s.credentialFile)
		if err != nil {
			return id, fmt.Errorf("read the credentials file: %w", err)
		}
		return found.identity(s.nkeyFile, "credentials file")
	case s.nkeyFile != "":
		return keys{}.identity(s.nkeyFile, "NKey")
	}
	return id, nil
}

// supplied tells by its form what a secret with no user is.
func (s secrets) supplied(user, secret string) (identity, error) {
	const offers = "user JWT or seed"
	switch {
	case user != "":
		return identity{option: natsgo.UserInfo(user, secret), offers: "user name or password"}, nil
	case isCredentials(secret), isSeed(secret):
		return findKeys(secret).identity("", offers)
	case isUserJWT(secret):
		return keys{jwt: strings.TrimSpace(secret)}.identity(s.nkeyFile, offers)
	}
	return identity{option: natsgo.Token(secret), offers: "token"}, nil
}

// isCredentials reports whether text is that of a credentials file.
func isCredentials(text string) bool { return strings.Contains(text, "-----BEGIN") }

func isSeed(text string) bool {
	_, _, err := nkeys.DecodeSeed([]byte(strings.TrimSpace(text)))
	return err == nil
}

// isSecret reports whether a path is what its file should hold, which errors would quote.
func isSecret(path string) bool { return isCredentials(path) || isSeed(path) || isUserJWT(path) }

// isUserJWT tells NATS's own JWTs from those of an identity provider, which an auth callout takes as a token.
func isUserJWT(text string) bool {
	head, _, _ := strings.Cut(strings.TrimSpace(text), ".")
	header, err := base64.RawURLEncoding.DecodeString(head)
	return err == nil && strings.Contains(string(header), `"ed25519`)
}

func isRefusal(err error) bool {
	return errors.Is(err, natsgo.ErrAuthorization) || errors.Is(err, natsgo.ErrAuthExpired) || errors.Is(err, natsgo.ErrAuthRevoked) ||
		errors.Is(err, natsgo.ErrAccountAuthExpired)
}

// explain names what a refused login lacked. The server's words are the same for every cause.
func (id identity) explain(err error) error {
	switch {
	case !isRefusal(err):
		return err
	case id.option == nil:
		return fmt.Errorf("the login was refused: the server needs a password, token, NKey or credentials file; put a login in the URL, or set Token, NKeyFile or CredentialsFile: %w", err)
	}
	return fmt.Errorf("the login was refused: wrong %s: %w", id.offers, err)
}
