package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const minToken, maxToken = 16, 1024

const policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin") // with no referrer at all, a browser would not tell a POST's origin either
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// guard says who may reach the console.
type guard struct {
	hosts   []string
	origins *http.CrossOriginProtection

	// pass is the cookie's value, a digest of the token. It is empty if there is no token.
	pass, cookie string
}

func newGuard(cfg Config) (*guard, error) {
	g := &guard{origins: http.NewCrossOriginProtection()}
	for i, host := range cfg.Hosts {
		host = strings.TrimSpace(host)
		if u, err := url.Parse("//" + host); err != nil || u.Host != host || u.Hostname() == "" || host != "*" && strings.ContainsAny(host, "*,") {
			return nil, fmt.Errorf(`the host %.255q, number %d of Hosts, must be one name such as "ops.example.com", or "*" for any`, host, i+1)
		}
		g.hosts = append(g.hosts, hostName(host))
	}
	switch token := strings.TrimSpace(cfg.Token); {
	case cfg.Token == "":
	case len(token) < minToken || len(token) > maxToken:
		return nil, fmt.Errorf("the token has %d characters; it must have from %d to %d", len(token), minToken, maxToken)
	default:
		g.pass = digest(token)
		g.cookie = "holdfast-" + digest(g.pass)[:8] // consoles on two ports of one host share their cookies
	}
	return g, nil
}

func digest(token string) string {
	sum := sha256.Sum256([]byte("holdfast console " + strings.TrimSpace(token)))
	return hex.EncodeToString(sum[:])
}

func hostName(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

// checkHost lets an IP address pass, since only a name can be made to point at another site's server.
func (g *guard) checkHost(host string) error {
	name := hostName(host)
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" || slices.Contains(g.hosts, name) || slices.Contains(g.hosts, "*") {
		return nil
	}
	return errors.New("the console does not answer to the host " + fmt.Sprintf("%.255q", name) + "; add it to Config.Hosts, or give it with --host")
}

func (g *guard) passes(pass string) bool {
	return subtle.ConstantTimeCompare([]byte(pass), []byte(g.pass)) == 1
}

// admit reports whether the visitor has the token, if there is one. If not, or if they have just given it, it has answered them.
func (v *visit) admit() bool {
	g, r := v.guard, v.r
	if g.pass == "" {
		return true
	}
	given := r.Form.Has("token")
	if token := r.Form.Get("token"); given && (g.passes(digest(token)) || g.passes(digest(strings.ReplaceAll(token, " ", "+")))) { // an address makes a space of a plus
		// With no Path it is for the console's directory, as the browser sees that. It is Lax, so that a link in a chat works.
		http.SetCookie(v.w, &http.Cookie{
			Name: g.cookie, Value: g.pass, HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
		})
		v.redirect(v.afterLogin())
		return false
	}
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && g.passes(digest(bearer)) {
		return true
	}
	if slices.ContainsFunc(r.CookiesNamed(g.cookie), func(c *http.Cookie) bool { return g.passes(c.Value) }) {
		if given {
			v.redirect(v.afterLogin())
		}
		return !given
	}
	v.w.Header().Set("WWW-Authenticate", "Bearer")
	v.render(page{Template: "login", Title: "Sign in", Status: http.StatusUnauthorized, Body: struct {
		Action string
		Wrong  bool
	}{v.afterLogin(), given}})
	return false
}

func (v *visit) afterLogin() string {
	if views[v.name] == nil {
		return link("")
	}
	return v.here("token", "")
}
