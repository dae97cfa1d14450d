package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/ops"
)

const (
	maxForm  = 64 << 10
	maxParam = 2 << 10
	maxPage  = 1_000_000
)

// visit is one request.
type visit struct {
	*Console
	w    http.ResponseWriter
	r    *http.Request
	name string // of the page
	bare bool   // name is the console's own directory

	admitted bool
	bad      error // about the first parameter that could not be read
}

// refusal is an error with its HTTP status, and a page that may help.
type refusal struct {
	status     int
	text       string
	link, goTo string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status: status, text: fmt.Sprintf(format, args...)}
}

func (v *visit) serve() error {
	r := v.r
	setHeaders(v.w.Header())
	if err := v.guard.checkHost(r.Host); err != nil {
		http.Error(v.w, err.Error(), http.StatusMisdirectedRequest) // with nothing of the console's own
		return nil
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if asset := assets[v.name]; asset != nil && reads {
		asset.ServeHTTP(v.w, r)
		return nil
	}
	handle := views[v.name]
	switch post := posts[v.name]; {
	case reads && (v.bare || handle == nil && post == nil && !strings.Contains(v.name, ".")): // it may be the console's directory
		v.redirect("./" + url.PathEscape(v.name) + "/" + query(r.URL.Query()))
		return nil
	case handle == nil && post == nil:
		return refuse(http.StatusNotFound, "There is no such page.")
	case r.Method == http.MethodPost:
		handle = post
	case !reads:
		handle = nil
	}
	if v.guard.origins.Check(r) != nil {
		return refuse(http.StatusForbidden, "The request came from another site, so nothing was changed. If it did not, have your proxy pass on the Host header.")
	}
	r.Body = http.MaxBytesReader(v.w, r.Body, maxForm)
	if err := r.ParseForm(); err != nil {
		return refuse(http.StatusBadRequest, "The address or the form cannot be read: %v.", err)
	}
	if v.admitted = v.admit(); !v.admitted {
		return nil
	}
	if handle == nil {
		v.w.Header().Set("Allow", map[bool]string{true: "POST", false: "GET, HEAD"}[posts[v.name] != nil])
		return refuse(http.StatusMethodNotAllowed, "This address does not take a %.10s request.", r.Method)
	}
	return handle(v)
}

// redirect keeps the address relative, which [http.Redirect] would not. A proxy may have changed the path.
func (v *visit) redirect(to string) {
	v.w.Header().Set("Location", to)
	v.w.WriteHeader(http.StatusSeeOther)
}

func (v *visit) fail(err error) {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		r = refuse(http.StatusBadGateway, "%s", sentence(v.desk.Viewer.Text(err.Error())))
	}
	p := page{Template: "problem", Title: http.StatusText(r.status), Status: r.status, Body: struct{ Text, Link, GoTo string }{r.text, r.link, r.goTo}}
	if v.r.Method == http.MethodGet && v.admitted && r.status == http.StatusNotFound { // it may come back
		p.Refresh = steady
	}
	v.render(p)
}

// The methods that read parameters leave their first error in v.bad.

func (v *visit) reject(format string, args ...any) {
	if v.bad == nil {
		v.bad = refuse(http.StatusBadRequest, format, args...)
	}
}

// exact returns a parameter as it is.
func (v *visit) exact(name string) string {
	text := v.r.Form.Get(name)
	if len(text) > maxParam {
		v.reject("The %s has %d bytes; the limit is %d.", name, len(text), maxParam)
		return ""
	}
	return text
}

// text returns a parameter that somebody may have typed or pasted.
func (v *visit) text(name string) string { return strings.TrimSpace(v.exact(name)) }

func (v *visit) required(name string) string {
	text := v.exact(name)
	if text == "" {
		v.reject("The address has no %s; the link may have been cut short.", name)
	}
	return text
}

// number returns 0 for a parameter that is not there.
func (v *visit) number(name string, most int) int {
	text := v.text(name)
	n, err := strconv.Atoi(text)
	if text != "" && (err != nil || n < 1 || n > most) {
		v.reject("The %s is %.40q; it must be a whole number from 1 to %d.", name, text, most)
		return 0
	}
	return n
}

func (v *visit) time(name string) time.Time {
	text := v.text(name)
	t, err := time.Parse(time.RFC3339Nano, text)
	if text != "" && err != nil {
		v.reject("The parameter %q is %.40q; it must be a time such as 2026-01-31T14:00:00Z.", name, text)
	}
	return t
}

func (v *visit) duration(name string) time.Duration {
	text := v.text(name)
	d, ok := ops.ParseAge(text)
	if text != "" && (!ok || d == 0) {
		v.reject("The parameter %q is %.40q; it must be a length of time such as 15m, 24h or 7d.", name, text)
		return 0
	}
	return d
}

// link returns the relative address of a page. Its parameters come as names and values, and those that are empty are left out.
func link(name string, params ...string) string {
	values := url.Values{}
	for i := 0; i+1 < len(params); i += 2 {
		if params[i+1] != "" {
			values.Add(params[i], params[i+1])
		}
	}
	return "./" + name + query(values)
}

func query(values url.Values) string {
	if len(values) == 0 {
		return ""
	}
	return "?" + values.Encode()
}

// here returns this page's address, with some parameters changed or, if they are empty, removed.
func (v *visit) here(params ...string) string {
	values := v.r.URL.Query()
	for i := 0; i+1 < len(params); i += 2 {
		if values.Set(params[i], params[i+1]); params[i+1] == "" {
			values.Del(params[i])
		}
	}
	return "./" + v.name + query(values)
}

// pager is a place in a list that has pages.
type pager struct {
	First, Last, Total int // counted from 1
	Back, Next         string
}

// paged returns which items the request's page has. A page past the end, as of a list that has shrunk, is the last.
func (v *visit) paged(total, size int) (from, to int, p pager) {
	last := max((total+size-1)/size, 1)
	n := min(max(v.number("page", maxPage), 1), last)
	from, to = (n-1)*size, min(n*size, total)
	p = pager{First: from + 1, Last: to, Total: total}
	if n > 1 {
		p.Back = v.here("page", strconv.Itoa(n-1))
	}
	if n < last {
		p.Next = v.here("page", strconv.Itoa(n+1))
	}
	return from, to, p
}
