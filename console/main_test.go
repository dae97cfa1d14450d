package console_test

import (
	"context"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { os.Exit(rabbittest.Main(kafkatest.Around(sqltest.Tests{M: m}))) }

func newBus(t *testing.T, tr transport.Transport, cfg eventbus.Config) *eventbus.Bus {
	cfg.Logger, cfg.Retry, cfg.CloseTimeout = slog.New(slog.DiscardHandler), eventbus.RetryPolicy{Retries: new(0)}, 5*time.Second
	bus, closeBus, err := eventbus.Provide(tr, cfg)
	check.OK(t, err)
	t.Cleanup(closeBus)
	return bus
}

func newMemory(t *testing.T) *memory.Transport {
	tr, err := memory.New(memory.Config{})
	check.OK(t, err)
	return tr
}

// service has the group "mail", which fails until it is fixed. One order in five has a cause of its own.
type service struct {
	*eventbus.Bus
	t       *testing.T
	fixed   atomic.Bool
	handled check.Record[string]
	orders  int
}

const secret, iban = "s3cr3t-of-the-order", "GB33BUKB20201555"

func newService(t *testing.T, tr transport.Transport) *service {
	s := &service{Bus: newBus(t, tr, eventbus.Config{Service: "mailer"}), t: t}
	_, err := s.Subscribe(t.Context(), eventbus.Subscription{Group: "mail", Topics: []string{"order.placed"}, Concurrency: 1}, func(_ context.Context, m *eventbus.Message) error {
		switch {
		case s.fixed.Load():
			s.handled.Add(m.ID)
			return nil
		case strings.HasSuffix(m.ID, "0") || strings.HasSuffix(m.ID, "5"):
			return fmt.Errorf("no account %s for %s", iban, m.ID)
		}
		return fmt.Errorf("%s timed out after 30s", m.ID)
	})
	check.OK(t, err)
	return s
}

func (s *service) bury(n int) *service {
	before := s.Stats().DeadLettered
	var msgs []*eventbus.Message
	for range n {
		s.orders++
		msgs = append(msgs, &eventbus.Message{
			ID: fmt.Sprint("order-", s.orders), Topic: "order.placed", Key: "k", Headers: map[string]string{"api-key": secret},
			Body: fmt.Appendf(nil, `{"password":%q,"iban":%q,"item":"kettle"}`, secret, iban),
		})
	}
	check.OK(s.t, s.Publish(s.t.Context(), msgs...))
	check.Eventually(s.t, "the orders die", func() bool { return s.Stats().DeadLettered == before+int64(n) })
	return s
}

func (s *service) dead() (ids []string) {
	for d, err := range s.Group("mail").Dead(s.t.Context(), eventbus.DeadFilter{}) {
		check.OK(s.t, err)
		ids = append(ids, d.Message.ID)
	}
	return ids
}

// site is a console, as a visitor with no browser sees it. It hides the field "iban", which the service does not.
type site struct {
	t *testing.T
	http.Handler
	log *check.Log
}

func newSite(t *testing.T, tr transport.Transport, cfg console.Config) site {
	s := site{t: t, log: &check.Log{}}
	cfg.Logger = s.log.Logger()
	pages, closePages, err := console.Provide(newBus(t, tr, eventbus.Config{Redact: redact.Policy{Fields: []string{"iban"}}}), cfg)
	check.OK(t, err)
	t.Cleanup(closePages)
	s.Handler = pages
	return s
}

var changes = console.Config{AllowChanges: true}

// answer is a page.
type answer struct {
	*httptest.ResponseRecorder
	t *testing.T
}

// send takes headers as names and values. No answer may have a secret that was not in the request.
func (s site) send(method, address string, form url.Values, headers ...string) answer {
	s.t.Helper()
	r := httptest.NewRequestWithContext(s.t.Context(), method, "http://localhost/"+strings.TrimPrefix(address, "./"), strings.NewReader(form.Encode()))
	r.RequestURI = r.URL.RequestURI()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for pair := range slices.Chunk(headers, 2) {
		if r.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			r.Host = pair[1]
		}
	}
	a := answer{httptest.NewRecorder(), s.t}
	s.ServeHTTP(a, r)
	for _, hidden := range []string{secret, iban} {
		if strings.Contains(a.Body.String(), hidden) && !strings.Contains(address, hidden) {
			s.t.Errorf("%s shows a secret:\n%s", address, a.text())
		}
	}
	if a.Code == http.StatusInternalServerError {
		s.t.Fatalf("%s failed:\n%s", address, s.log)
	}
	return a
}

func (s site) get(address string, headers ...string) answer {
	s.t.Helper()
	return s.send(http.MethodGet, address, nil, headers...)
}

// await asks for a page until it has each of parts.
func (s site) await(address string, parts ...string) (a answer) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("%s was last:\n%s", address, a.text())
		}
	}()
	check.Eventually(s.t, fmt.Sprintf("%s has %q", address, parts), func() bool {
		time.Sleep(40 * time.Millisecond) // between polls
		a = s.get(address)
		text := a.text()
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
	return a
}

var (
	tag    = regexp.MustCompile(`<[^>]*>`)
	href   = regexp.MustCompile(`<a [^>]*href="([^"]*)"[^>]*>([^<]*)`)
	action = regexp.MustCompile(`method="post" action="(\./change[^"]*)"`)
	hidden = regexp.MustCompile(`<input type="hidden" name="([^"]*)" value="([^"]*)"`)
)

func (a answer) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(a.Body.String(), " "))), " ")
}

func (a answer) is(status int, parts ...string) answer {
	a.t.Helper()
	check.Equal(a.t, "the status", a.Code, status)
	check.Contains(a.t, a.text(), parts...)
	return a
}

// link returns the address of the first link that has label.
func (a answer) link(label string) string {
	a.t.Helper()
	for _, m := range href.FindAllStringSubmatch(a.Body.String(), -1) {
		if strings.Contains(html.UnescapeString(m[2]), label) {
			return html.UnescapeString(m[1])
		}
	}
	a.t.Fatalf("there is no link %q in:\n%s", label, a.text())
	return ""
}

// submit sends a page's form of a change to s, with more fields, and returns where that leads.
func (s site) submit(page answer, fields ...string) string {
	s.t.Helper()
	a := s.post(page, fields...)
	if a.Code != http.StatusSeeOther {
		s.t.Fatalf("the status is %d:\n%s", a.Code, a.text())
	}
	return a.Header().Get("Location")
}

func (s site) post(page answer, fields ...string) answer {
	s.t.Helper()
	to := action.FindStringSubmatch(page.Body.String())
	if to == nil {
		s.t.Fatalf("there is nothing to confirm in:\n%s", page.text())
	}
	form := url.Values{}
	for _, m := range hidden.FindAllStringSubmatch(page.Body.String(), -1) {
		form.Add(m[1], html.UnescapeString(m[2]))
	}
	for pair := range slices.Chunk(fields, 2) {
		form.Add(pair[0], pair[1])
	}
	return s.send(http.MethodPost, html.UnescapeString(to[1]), form)
}
