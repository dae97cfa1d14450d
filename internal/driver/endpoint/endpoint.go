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
//
// As in the brokers' own tools, an entry may be a list with commas, of whole URLs or of hosts that share the rest of
// one URL. An address with no scheme has the first of schemes.
func ParseAll[T any](urls, schemes []string, build func(*url.URL) (T, error)) (all []T, err error) {
	if len(urls) == 0 || len(urls) > maxURLs {
		return nil, fmt.Errorf("URLs has %d entries; it needs from 1 to %d", len(urls), maxURLs)
	}
	for i, entry := range urls {
		list, err := parseList(entry, schemes[0])
		if err != nil {
			return nil, fmt.Errorf("URLs[%d]: %w", i, err)
		}
		if len(all)+len(list) > maxURLs {
			return nil, fmt.Errorf("URLs names more than %d nodes", maxURLs)
		}
		for _, u := range list {
			if !slices.Contains(schemes, u.Scheme) {
				return nil, fmt.Errorf("URLs[%d]: the URL must start with %s://", i, strings.Join(schemes, ":// or "))
			}
			node, err := build(u)
			if err != nil {
				return nil, fmt.Errorf("URLs[%d]: %w", i, err)
			}
			all = append(all, node)
		}
	}
	return all, nil
}

const escapeHint = "percent-encode any / ? # % @ or space in the user name, password or path"

var (
	schemeForm = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9_+.-]*)://`) // Kafka's have an underscore, which net/url refuses
	nextURL    = regexp.MustCompile(`,\s*[A-Za-z][A-Za-z0-9_+.-]*://`)
	twoLogins  = regexp.MustCompile(`@[^@,]*:[0-9]+,`)

	// People leave these in a password as they are. They cannot be mistaken there, but net/url refuses them.
	oddInLogin = regexp.MustCompile(`[^A-Za-z0-9%:@ \x00-\x1f]+`)
)

// Scheme returns the scheme that an entry of URLs begins with, in lower case, or "".
func Scheme(entry string) string {
	return strings.ToLower(strings.TrimSuffix(schemeForm.FindString(strings.TrimSpace(entry)), "://"))
}

func parseList(entry, usual string) (all []*url.URL, err error) {
	for rest := strings.TrimSpace(entry); ; {
		one := rest
		if next := nextURL.FindStringIndex(rest); next != nil {
			one, rest = rest[:next[0]], rest[next[0]+1:]
		} else {
			rest = ""
		}
		list, err := parse(strings.TrimSpace(one), usual)
		if all = append(all, list...); err != nil || rest == "" {
			return all, err
		}
	}
}

// parse returns a URL for each host in raw.
func parse(raw, usual string) (all []*url.URL, err error) {
	scheme := Scheme(raw)
	rest := schemeForm.ReplaceAllString(raw, "")
	authority, path := rest, ""
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		authority, path = rest[:end], rest[end:]
	}
	at := strings.LastIndex(authority, "@") + 1
	login, hosts := authority[:at], authority[at:]
	switch {
	case scheme == "" && (path != "" || rest == ""):
		return nil, fmt.Errorf("the URL must start with %s://, or be only a host and a port", usual)
	case strings.Contains(rest, "://") || twoLogins.MatchString(login):
		return nil, errors.New("this looks like several URLs; give each its scheme, with commas between them")
	case strings.Contains(path, "@") || strings.Contains(path, "#"):
		// With such a password, a part of it would be read as the port or the path, and then be printed.
		return nil, errors.New("the URL is ambiguous; " + escapeHint)
	}
	login = oddInLogin.ReplaceAllStringFunc(login, url.QueryEscape)
	for host := range strings.SplitSeq(strings.TrimSuffix(hosts, ","), ",") {
		u, err := parseOne("//" + login + strings.TrimSpace(host) + path)
		if err != nil {
			return nil, err
		}
		u.Scheme, all = cmp.Or(scheme, usual), append(all, u)
	}
	return all, nil
}

func parseOne(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil { // its text quotes the URL
		return nil, errors.New("the URL is malformed; check its host and port, and " + escapeHint)
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, errors.New("the URL's parameters are malformed")
	}
	if u.Hostname() == "" {
		return nil, errors.New("the URL must name a host")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the URL's port must be from 1 to 65535")
	}
	return u, nil
}

// Redact returns urls in a form that is safe to print.
func Redact(urls []string) []string {
	safe := make([]string, len(urls))
	for i, entry := range urls {
		list, err := parseList(entry, "")
		shown := make([]string, len(list))
		for n, u := range list {
			shown[n] = strings.TrimPrefix(u.Scheme+"://", "://") + u.Host + u.EscapedPath() // a user name alone may be a token
		}
		if safe[i] = strings.Join(shown, ","); err != nil {
			safe[i] = "(invalid URL)"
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
