package console_test

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

const token = "a-token-of-enough-length"

func now() string { return time.Now().UTC().Format(time.RFC3339) }

var everyChange = []string{"pause", "resume", "replay", "purge", "stop", "retry", "discard"}

func TestItIsReadOnlyUnlessChangesAreAllowed(t *testing.T) {
	tr := newMemory(t)
	s, a := newService(t, tr).bury(2), newSite(t, tr.Peer(), console.Config{})
	for _, page := range []answer{a.await("", "mail", "Read-only"), a.await(mail, "order-1")} {
		check.Equal(t, "whether a page offers a change", strings.Contains(page.Body.String(), "confirm?"), false)
	}
	for _, do := range everyChange {
		a.get("confirm?group=mail&do="+do).is(http.StatusForbidden, "AllowChanges")
		a.send(http.MethodPost, "change?group=mail&count=2&rate=9&run="+strings.Repeat("A", 26)+"&do="+do, nil).is(http.StatusForbidden, "read-only")
	}
	status, err := s.Group("mail").Status(t.Context())
	check.OK(t, err)
	check.Equal(t, "the group", status, eventbus.GroupStatus{Members: 1, Dead: 2})
}

func TestOnlyAPostFromTheConsolesOwnPagesChangesAnything(t *testing.T) {
	tr := newMemory(t)
	cfg := changes
	cfg.User = func(r *http.Request) string { return r.Header.Get("X-User") }
	s, a := newService(t, tr), newSite(t, tr.Peer(), cfg)
	pause := "change?do=pause&group=mail&shown=" + now()
	paused := func() bool {
		status, err := s.Group("mail").Status(t.Context())
		check.OK(t, err)
		return status.Paused
	}
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPut} {
		check.Equal(t, "Allow", a.send(method, pause, nil).is(http.StatusMethodNotAllowed).Header().Get("Allow"), "POST")
	}
	for _, from := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://localhost:81"}, {"Origin", "null"}} {
		a.send(http.MethodPost, pause, nil, from...).is(http.StatusForbidden, "another site")
	}
	check.Equal(t, "paused by those", paused(), false)
	for range 2 {
		a.send(http.MethodPost, pause, nil, "Sec-Fetch-Site", "same-origin", "X-User", "ops\nforged").is(http.StatusSeeOther)
		check.Equal(t, "paused", paused(), true)
	}
	check.Equal(t, "the lines in the log", a.log.Count(`change=pause user="ops\nforged" remote=192.0.2.1:1234 group=mail`), 2)
}

func TestOnlyKnownHostsAreAnswered(t *testing.T) {
	a := newSite(t, newMemory(t), console.Config{Hosts: []string{" Ops.Example.com:8443 "}, Title: "Payroll"})
	for _, host := range []string{"localhost:80", "127.0.0.1:9", "[::1]:9", "10.1.2.3", "ops.example.com", "OPS.example.com.:443"} {
		a.get("", "Host", host).is(http.StatusOK, "Payroll")
	}
	for _, host := range []string{"other.example.com", "localhost.example.com", "127.0.0.1.example.com", "ops.example.com.example.org", ""} {
		refused := a.get("", "Host", host).is(http.StatusMisdirectedRequest, "Config.Hosts")
		check.Equal(t, "whether the refusal names the system", strings.Contains(refused.text(), "Payroll"), false)
	}
	newSite(t, newMemory(t), console.Config{Hosts: []string{"*"}}).get("", "Host", "any.example.com").is(http.StatusOK)
}

func TestATokenIsAskedOfEveryVisitor(t *testing.T) {
	tr := newMemory(t)
	newService(t, tr).bury(1)
	a := newSite(t, tr.Peer(), console.Config{Token: token + "\n", AllowChanges: true, Title: "Payroll"})
	for _, refused := range []answer{
		a.get(""), a.get(mail), a.get("?token="), a.get("?token=" + token[1:]), a.get("", "Authorization", "Bearer wrong"), a.get("", "Cookie", "holdfast="+token),
		a.send(http.MethodPost, "change?do=pause&group=mail", nil), a.send(http.MethodPost, "scan?group=mail", nil),
	} {
		refused.is(http.StatusUnauthorized, "Sign in")
		check.Equal(t, "whether the refusal names the system", strings.Contains(refused.text(), "Payroll"), false)
	}
	check.Equal(t, "whether a stranger learns the title from a missing page", strings.Contains(a.get("missing.html").text(), "Payroll"), false)
	a.get("console.css").is(http.StatusOK)
	a.get(mail, "Authorization", "Bearer "+token).is(http.StatusOK, "Payroll")

	for _, login := range []answer{a.get(mail + "&token=" + token), a.send(http.MethodPost, mail, url.Values{"token": {" " + token + " "}})} {
		check.Equal(t, "where it leads", login.is(http.StatusSeeOther).Header().Get("Location"), "./"+mail)
		cookie := login.Result().Cookies()[0]
		if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || strings.Contains(cookie.Value, token) {
			t.Errorf("the cookie is %v", cookie)
		}
		a.get(mail, "Cookie", cookie.Name+"="+cookie.Value).is(http.StatusOK, "Payroll")
		a.get(mail, "Cookie", cookie.Name+"=").is(http.StatusUnauthorized)
	}
}

func TestEveryAnswerHasAStrictPolicyAndOnlyRelativeAddresses(t *testing.T) {
	tr := newMemory(t)
	newService(t, tr).bury(1)
	a := newSite(t, tr.Peer(), changes)
	a.await(mail, "order-1")
	address := regexp.MustCompile(`\b(?:href|src|action)="([^"]*)"`)
	for _, page := range []string{"", "dead", mail, "replays", "map", "events", "outbox", "sagas", "confirm?do=purge&group=mail", "missing.html", "console.js"} {
		got := a.get(page)
		policy := got.Header().Get("Content-Security-Policy")
		check.Contains(t, policy, "default-src 'none'", "frame-ancestors 'none'", "form-action 'self'")
		check.Equal(t, "whether the policy has an exception", strings.Contains(policy, "unsafe"), false)
		for _, m := range address.FindAllStringSubmatch(got.Body.String(), -1) {
			if !strings.HasPrefix(m[1], "./") && m[1] != "#main" {
				t.Errorf("%q has the address %s", page, m[1])
			}
		}
	}
}

func TestItCanBeMountedUnderAnyPathWithOrWithoutStrippingIt(t *testing.T) {
	a := newSite(t, newMemory(t), console.Config{})
	pages := a.Handler
	for _, mount := range []string{"/team/ops", "/map"} {
		for _, a.Handler = range []http.Handler{pages, http.StripPrefix(mount, pages), http.StripPrefix(mount+"/", pages)} {
			a.get(mount[1:]+"/").is(http.StatusOK, "Groups, worst first")
			a.get(mount[1:]+"/replays").is(http.StatusOK, "Replays and purges")
			a.get(mount[1:] + "/console.css").is(http.StatusOK)
		}
	}
	for _, a.Handler = range []http.Handler{pages, http.StripPrefix("/team/ops", pages)} {
		check.Equal(t, "where the bare path leads", a.get("team/ops?q=x").is(http.StatusSeeOther).Header().Get("Location"), "./ops/?q=x")
	}
}

func TestImpossibleSettingsAreRefusedByName(t *testing.T) {
	bus := newBus(t, newMemory(t), eventbus.Config{})
	for want, cfg := range map[string]console.Config{
		"the token has 5":       {Token: "short"},
		"the token has 0":       {Token: " "},
		"https://ops":           {Hosts: []string{"https://ops.example.com"}},
		"*.example.com":         {Hosts: []string{"*.example.com"}},
		"number 2 of Hosts":     {Hosts: []string{"ops", ""}},
		"Contracts[0]: it is n": {Contracts: [][]byte{[]byte("asyncapi: 3.0.0")}},
		"x-holdfast-format":     {Contracts: [][]byte{[]byte("{}")}},
	} {
		_, err := console.New(bus, cfg)
		check.Names(t, err, want)
	}
	_, err := console.New(nil, console.Config{})
	check.Names(t, err, "bus is nil")
}
