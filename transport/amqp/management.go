package amqp

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/driver/endpoint"
)

// maxAnswer bounds one answer of the management API. It has room for some 50,000 queues.
const maxAnswer = 16 << 20

// management reads RabbitMQ's HTTP API.
type management struct {
	base   string // has no login
	login  *url.Userinfo
	client *http.Client
}

func newManagement(rawURL string, secure *tls.Config) (*management, error) {
	all, err := endpoint.ParseAll([]string{rawURL}, []string{"http", "https"}, func(u *url.URL) (*management, error) {
		if _, has := u.User.Password(); !has || endpoint.Scheme(rawURL) == "" || u.RawQuery != "" {
			return nil, errors.New("it must be https://user:password@host:port, with no parameters")
		}
		path := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api")
		return &management{base: u.Scheme + "://" + u.Host + path + "/api/", login: u.User}, nil
	})
	if err != nil {
		return nil, fmt.Errorf("the management URL: %w", errors.Unwrap(err)) // without its index
	}
	if len(all) > 1 {
		return nil, errors.New("the management URL must name one host")
	}
	if secure = secure.Clone(); secure != nil {
		secure.ServerName = "" // the API may be on another host
	}
	all[0].client = &http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // the login goes nowhere else
	}
	return all[0], nil
}

// get decodes the answer for a path below /api/.
func (m *management) get(ctx context.Context, path string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.base+path, nil)
	if err != nil {
		return err
	}
	password, _ := m.login.Password()
	request.SetBasicAuth(m.login.Username(), password)
	answer, err := m.client.Do(request)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK { // its own words could be anything, the login included
		return fmt.Errorf("%s answers %d %s", request.URL, answer.StatusCode, http.StatusText(answer.StatusCode))
	}
	switch body, err := io.ReadAll(io.LimitReader(answer.Body, maxAnswer+1)); {
	case err != nil:
		return fmt.Errorf("read %s: %w", request.URL, err)
	case len(body) > maxAnswer:
		return fmt.Errorf("%s answers with more than %d MiB", request.URL, maxAnswer>>20)
	case json.Unmarshal(body, into) != nil:
		return fmt.Errorf("%s does not answer as RabbitMQ's management API does", request.URL)
	}
	progress.Note(ctx)
	return nil
}
