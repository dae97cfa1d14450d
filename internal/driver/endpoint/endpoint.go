// Package endpoint checks the settings that say where a broker is, without ever quoting a password.
package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxURLs = 100

// ParseAll parses each of urls, and passes it to build. Errors name a URL by its index alone.
func ParseAll[T any](urls, schemes []string, build func(*url.URL) (T, error)) ([]T, error) {
	if len(urls) == 0 || len(urls) > maxURLs {
		return nil, fmt.Errorf("URLs has %d entries; it needs from 1 to %d", len(urls), maxURLs)
	}
	all := make([]T, len(urls))
	for i, raw := range urls {
		u, err := parse(strings.TrimSpace(raw), schemes)
		if err == nil {
			all[i], err = build(u)
		}
		if err != nil {
			return nil, fmt.Errorf("URLs[%d]: %w", i, err)
		}
	}
	return all, nil
}

const escapeHint = "percent-encode any / ? # % @ or space in the user name, password or path"

func parse(raw string, schemes []string) (*url.URL, error) {
	scheme, rest, found := strings.Cut(raw, "://")
	if !found || !slices.Contains(schemes, strings.ToLower(scheme)) {
		return nil, fmt.Errorf("the URL must start with %s://", strings.Join(schemes, ":// or "))
	}
	if strings.Contains(rest, "://") {
		return nil, errors.New("this looks like several URLs; give each on its own")
	}
	// With such a password, a part of it would be read as the port or the path, and then be printed.
	if end := strings.IndexAny(rest, "/?#"); end >= 0 && strings.Contains(rest[end:], "@") || strings.Contains(rest, "#") {
		return nil, errors.New("the URL is ambiguous; " + escapeHint)
	}
	u, err := url.Parse(raw)
	if err != nil { // its text quotes the URL
		return nil, errors.New("the URL is malformed; check its host and port, and " + escapeHint)
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, errors.New("the URL's parameters are malformed")
	}
	if host := u.Hostname(); host == "" || strings.Contains(host, ",") {
		return nil, errors.New("the URL must name one host")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the URL's port must be from 1 to 65535")
	}
	return u, nil
}

// Redact returns urls in a form that is safe to print.
func Redact(urls []string) []string {
	safe := make([]string, len(urls))
	for i, raw := range urls {
		safe[i] = "(invalid URL)"
		scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(raw)), "://")
		if u, err := parse(strings.TrimSpace(raw), []string{scheme}); err == nil {
			safe[i] = u.Scheme + "://" + u.Host + u.EscapedPath() // a user name alone may be a token
		}
	}
	return safe
}

var namespaceForm = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Namespace returns the namespace to use for the given setting. It has no dot, so it can begin a
// name without two namespaces ever sharing one.
func Namespace(setting string) (string, error) {
	ns := cmp.Or(setting, "holdfast")
	if !namespaceForm.MatchString(ns) {
		return "", fmt.Errorf(`the Namespace %.80q must be at most 64 letters, digits, "_" and "-"`, ns)
	}
	return ns, nil
}
