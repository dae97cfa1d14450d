package nats

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// The client's parser wants a file exactly as nsc writes it, and otherwise sends all of it to the server as the JWT.
// These find the two secrets in one that was indented, put on one line, or saved on Windows.
var (
	jwtForm  = regexp.MustCompile(`eyJ[\w-]+\.[\w-]+\.[\w-]{86}`)
	seedForm = regexp.MustCompile(`SU[A-Z2-7]{56}`)
)

// keys are a user's JWT and NKey seed. Either may be empty.
type keys struct{ jwt, seed string }

func findKeys(text string) keys {
	text = strings.ReplaceAll(text, "\x00", "") // which makes ASCII of UTF-16
	return keys{jwt: jwtForm.FindString(text), seed: seedForm.FindString(jwtForm.ReplaceAllString(text, " "))}
}

// readKeys expands ~ and environment variables in path, as the client does.
func readKeys(path string) (keys, error) {
	if _, err := os.Stat(path); err != nil {
		path = os.ExpandEnv(path)
		if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~") {
			path = filepath.Join(home, path[1:])
		}
	}
	text, err := os.ReadFile(path) //nolint:gosec // the user names the file
	if err != nil {
		return keys{}, err
	}
	found := findKeys(string(text))
	if found == (keys{}) {
		return found, fmt.Errorf("%s has no user's JWT, and no user's seed, which begins with SU", path)
	}
	return found, nil
}

// identity logs in with the JWT, or with the NKey alone if there is none. The seed in nkeyFile, if that is set, takes
// the place of k's.
func (k keys) identity(nkeyFile, offers string) (identity, error) {
	if nkeyFile != "" {
		other, err := readKeys(nkeyFile)
		if err == nil && other.seed == "" {
			err = fmt.Errorf("%s has a JWT, but no user's seed", nkeyFile)
		}
		if err != nil {
			return identity{}, fmt.Errorf("read the NKey seed: %w", err)
		}
		k.seed = other.seed
	}
	if k == (keys{}) {
		return identity{}, errors.New("the credentials have no user's JWT, and no user's seed, which begins with SU")
	}
	sign := func([]byte) ([]byte, error) { return nil, nil } // a bearer token needs no signature
	if k.seed != "" {
		pair, err := nkeys.FromSeed([]byte(k.seed))
		if err != nil {
			return identity{}, fmt.Errorf("the NKey seed is damaged: %w", err)
		}
		if sign = pair.Sign; k.jwt == "" {
			public, err := pair.PublicKey()
			return identity{option: natsgo.Nkey(public, sign), offers: "NKey"}, err
		}
	}
	return identity{option: natsgo.UserJWT(func() (string, error) { return k.jwt, nil }, sign), offers: offers}, nil
}
