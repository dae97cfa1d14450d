package transport

import (
	"context"
	"fmt"
	"log/slog"
	"time"
)

// Credentials are a login to a broker. They print and log without their secret.
type Credentials struct {
	// User is the name to log in with. It defaults to the user in the URL, if there is one.
	User string

	// Secret is the password or the token, of up to 256 KiB.
	Secret string

	// Expires is when Secret stops working. The transport asks for new credentials after three quarters of the
	// remaining time, or if the broker refuses these. If Expires is unset, it asks at each connect.
	Expires time.Time
}

// CredentialsFunc supplies credentials that may change while a program runs. A transport calls it from one
// goroutine at a time, and it should return when ctx ends. Its errors are logged, so keep secrets out of them.
type CredentialsFunc func(ctx context.Context) (Credentials, error)

// String describes c without its secret.
func (c Credentials) String() string { return fmt.Sprintf("credentials of user %q", c.User) }

// GoString is String, for the %#v verb.
func (c Credentials) GoString() string { return c.String() }

// LogValue is String, for [log/slog].
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.String()) }
