package leader

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode/utf8"
)

// Config sets up a [Lease]. Name is required, and so is Dialect with a [*database/sql.DB].
type Config struct {
	Dialect Dialect

	// Name is what the replicas compete for, in up to 255 bytes of text. One table holds many names.
	Name string

	// Table is "holdfast_lease" when unset. On PostgreSQL and MySQL it may be "schema.table".
	Table string

	// Holder names this replica to operators, in up to 255 bytes. It need not be unique. Unset is the
	// host's name and the process's ID.
	Holder string

	// TTL is how long the lease lasts from each renewal, and so how long the other replicas wait for a
	// crashed leader: from 100 ms to an hour. Unset is 15 seconds.
	TTL time.Duration

	// Grace is how long jobs have to return once their context has ended, up to half of TTL. Unset is a
	// third of TTL.
	Grace time.Duration

	// Poll is how often a passive replica looks at the lease, up to TTL. Unset is 250 ms, or a tenth of
	// TTL if that is less.
	Poll time.Duration

	// Logger is [slog.Default] when unset.
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	if c.Holder == "" {
		host, _ := os.Hostname()
		c.Holder = fmt.Sprintf("%.200s/%d", host, os.Getpid())
	}
	c.TTL = cmp.Or(c.TTL, 15*time.Second)
	c.Grace = cmp.Or(c.Grace, c.TTL/3)
	c.Poll = cmp.Or(c.Poll, min(250*time.Millisecond, c.TTL/10))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) validate() error {
	var err error
	switch {
	case c.TTL < 100*time.Millisecond || c.TTL > time.Hour:
		err = fmt.Errorf("the setting TTL is %v; it must be from 100ms to 1h", c.TTL)
	case c.Grace < 0 || c.Grace > c.TTL/2:
		err = fmt.Errorf("the setting Grace is %v; it must be positive and at most half of TTL, %v", c.Grace, c.TTL/2)
	case c.Poll < 0 || c.Poll > c.TTL:
		err = fmt.Errorf("the setting Poll is %v; it must be positive and at most TTL, %v", c.Poll, c.TTL)
	}
	return errors.Join(checkText("Name", c.Name), checkText("Holder", c.Holder), err)
}

func checkText(setting, value string) error {
	if value == "" || len(value) > 255 || !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return fmt.Errorf("the setting %s is %.40q; it must be 1 to 255 bytes of UTF-8 with no NUL", setting, value)
	}
	return nil
}

// tenure is how long jobs may run from the moment that a successful renewal was sent. The database starts
// TTL later than that moment. A twentieth is kept back for late timers and clocks of unequal speed.
func (c Config) tenure() time.Duration { return c.TTL - c.Grace - c.TTL/20 }

// patience bounds a call to the database, so that a renewal that hangs leaves time for another.
func (c Config) patience() time.Duration { return c.tenure() / 2 }
