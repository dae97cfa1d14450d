package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/ops"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

//go:embed pages assets
var files embed.FS

// How often a page refreshes itself, in seconds.
const busy, steady = 1, 3

// templates has each page with the layout.
var templates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(formats).ParseFS(files, "pages/layout.html"))
	all := map[string]*template.Template{}
	pages, _ := fs.ReadDir(files, "pages") // it is embedded
	for _, file := range pages {
		all[strings.TrimSuffix(file.Name(), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(files, "pages/"+file.Name()))
	}
	return all
})

var assets = map[string]http.Handler{
	"console.css": asset("console.css", "text/css; charset=utf-8"),
	"console.js":  asset("console.js", "text/javascript; charset=utf-8"),
	"icon.svg":    asset("icon.svg", "image/svg+xml"),
}

func asset(name, mediaType string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, _ := files.ReadFile("assets/" + name) // it is embedded
		sum := sha256.Sum256(content)
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", `"`+hex.EncodeToString(sum[:8])+`"`)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})
}

// page is what the layout shows.
type page struct {
	Template, Title string
	Section         string // the name of the page in the menu that leads here
	Status          int
	Refresh         int  // seconds, or 0 for never
	Bare            bool // the visitor may know nothing of the system

	// Known is when the oldest of what it shows was read.
	Known   time.Time
	Notices []notice

	Body any // each template's own

	Now            time.Time
	System, Broker string
	Changes        bool
}

// notice is a line above a page's content.
type notice struct{ Tone, Text string }

// The tones of notices and states, as the style sheet has them.
const (
	bad, warn, good, calm = "bad", "warn", "good", "calm"
)

func (p *page) notify(tone, text string) { p.Notices = append(p.Notices, notice{tone, text}) }

// goesBy is told when something on the page was read, which is zero if it has not been.
func (p *page) goesBy(read time.Time) {
	if !read.IsZero() && (p.Known.IsZero() || read.Before(p.Known)) {
		p.Known = read
	}
}

// noteBroker says if the broker does not answer, and reports that.
func (v *visit) noteBroker(p *page) bool {
	err := v.desk.BrokerTrouble()
	if err != nil {
		p.notify(bad, "The broker cannot be reached: "+v.errorText(err)+asOf(p.Known))
	}
	return err != nil
}

// noteQuery sets a page's age by a query's result, and says if the database does not answer. It reports whether there is a result.
func noteQuery[T any](v *visit, p *page, k ops.Known[T]) bool {
	p.goesBy(k.At)
	var unused sqlstore.NotSetUpError
	switch err := k.Trouble(); {
	case errors.As(err, &unused):
		p.Template, p.Body = "setup", setup{Section: p.Section, MissingTable: unused.Table}
		return false
	case errors.Is(err, sqlstore.ErrSchema):
		p.Template, p.Body = "setup", setup{Section: p.Section, Problem: sentence(v.errorText(err))}
		return false
	case err != nil:
		p.notify(bad, "The database cannot be read: "+v.errorText(err)+asOf(k.At))
	case k.At.IsZero():
		p.Refresh = busy
	}
	return !k.At.IsZero()
}

// setup is the page of a source that is missing.
type setup struct{ Section, MissingTable, Problem string }

func (v *visit) needs(section, title string) error {
	v.render(page{Template: "setup", Title: title, Section: section, Body: setup{Section: section}})
	return nil
}

func asOf(known time.Time) string {
	if known.IsZero() {
		return "."
	}
	return ". This page shows what was known " + ago(known) + "."
}

func (v *visit) errorText(err error) string {
	return strings.TrimSuffix(ops.Shorten(v.desk.Viewer.Text(err.Error()), 600), ".")
}

// show renders a page, unless one of its parameters was bad.
func (v *visit) show(p page, body any) error {
	if v.bad != nil {
		return v.bad
	}
	if p.Body == nil {
		p.Body = body
	}
	v.render(p)
	return nil
}

func (v *visit) render(p page) {
	if p.Bare = !v.admitted; !p.Bare {
		p.System, p.Broker, p.Changes = v.cfg.Title, v.desk.System(), v.cfg.AllowChanges
	}
	p.Now = time.Now()
	var html strings.Builder
	if err := templates()[p.Template].Execute(&html, p); err != nil {
		v.cfg.Logger.Error("holdfast: a page of the console could not be made", "page", p.Template, "error", err)
		http.Error(v.w, "The page could not be made. The log says why.", http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	// The template keeps other people's text from being markup. This keeps it from hiding or reordering what is beside it.
	_, _ = io.WriteString(v.w, ops.ReplaceControls(html.String(), func(char string) string { // it fails only if the visitor has gone
		if char == "\n" || char == "\t" || char == "\r" {
			return char
		}
		return ops.Escape(char)
	}))
}
