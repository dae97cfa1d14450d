package nats_test

import (
	"crypto/tls"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

func (r *rig) connects(what string, cfg nats.Config) {
	r.Helper()
	r.cfg = cfg
	if err := r.open().Connect(r.ctx); err != nil {
		r.Errorf("%s: %v", what, err)
	}
}

func TestAddressesWorkAsTheNATSClientTakesThem(t *testing.T) {
	t.Parallel()
	const password = "Qr(t^9,x"
	r := newRig(t, func(o *server.Options) { o.Username, o.Password = "app", password })
	fill := strings.NewReplacer("LOGIN", "app:"+password, "ESCAPED", "app:"+url.QueryEscape(password), "HOST", r.server.Addr(), "DEAD", faultnet.DeadAddr(t))
	for _, form := range []string{
		"nats://LOGIN@HOST", "nats://ESCAPED@HOST/", "NATS://ESCAPED@HOST", " ESCAPED@HOST\n",
		"nats://DEAD, nats://ESCAPED@HOST,", "nats://ESCAPED@DEAD,HOST", "DEAD,nats://ESCAPED@HOST", "ws://DEAD,nats://ESCAPED@HOST",
	} {
		r.connects(form, nats.Config{URLs: []string{fill.Replace(form)}})
	}
}

func webSocket(t *testing.T, secure *tls.Config) (r *rig, addr string) {
	port, err := faultnet.FreePort()
	check.OK(t, err)
	return newRig(t, func(o *server.Options) {
		o.Authorization, o.Websocket = secret, server.WebsocketOpts{Host: "127.0.0.1", Port: port, NoTLS: secure == nil, TLSConfig: secure}
	}), fmt.Sprint("127.0.0.1:", port)
}

func TestAWebSocketCarriesEveryPath(t *testing.T) {
	t.Parallel()
	r, addr := webSocket(t, nil)
	var paths check.Record[string]
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		paths.Add(request.In.URL.Path)
		request.SetURL(&url.URL{Scheme: "http", Host: addr})
	}})
	t.Cleanup(proxy.Close)
	r.cfg.URLs = []string{"ws://" + secret + "@" + proxy.Listener.Addr().String() + "/bus/v1"}
	r.everyPathWorks(ordered(2, 10))
	check.Equal(t, "the path", paths.All()[0], "/bus/v1")

	certs, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	r, addr = webSocket(t, certs.ServerConfig())
	r.cfg.URLs, r.cfg.Token = []string{"wss://" + addr}, secret
	r.isRefused("certificate")
	r.cfg.TLS = certs.MutualConfig()
	r.works()
}

func TestCertificatesMayComeFromFiles(t *testing.T) {
	t.Parallel()
	certs, err := testcert.New(t.TempDir(), "app")
	check.OK(t, err)
	r := newRig(t, func(o *server.Options) {
		o.TLSConfig, o.TLSTimeout = certs.ServerConfig(), 30
		o.TLSConfig.ClientAuth = tls.RequireAndVerifyClientCert
	})
	files := url.Values{"ca_file": {certs.CAFile}, "cert_file": {certs.ClientCertFile}, "key_file": {certs.ClientKeyFile}}
	r.connects("files", nats.Config{URLs: []string{"tls://" + r.server.Addr() + "?" + files.Encode()}})
	r.connects("a bare host beside TLS", nats.Config{URLs: []string{r.server.Addr()}, TLS: certs.MutualConfig()})
	r.cfg = nats.Config{URLs: []string{"tls://" + r.server.Addr() + "?ca_file=missing.pem"}}
	r.isRefused("missing.pem")
}

func TestCredentialsWorkAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	r, account := underAnOperator(t, anyStorage)
	creds, urls := account.newUser(t), r.cfg.URLs
	newlines := func(with string) string { return strings.ReplaceAll(creds, "\n", with) }
	for form, contents := range map[string]string{
		"on Windows":        "\ufeff" + strings.TrimSpace(newlines("\r\n")),
		"as UTF-16":         "\xff\xfe" + strings.Join(strings.Split(newlines("\r\n"), ""), "\x00") + "\x00",
		"indented":          newlines(" \n    "),
		"on one line":       newlines(""),
		"as a JSON string":  fmt.Sprintf("%q", creds),
		"with no last line": creds[:strings.LastIndex(creds, "------END")],
	} {
		r.connects(form, nats.Config{URLs: urls, CredentialsFile: inFile(t, contents)})
		if !strings.HasPrefix(form, "as UTF") {
			r.connects(form+", from a function", nats.Config{URLs: urls, Credentials: supply(transport.Credentials{Secret: contents})})
		}
	}
	jwt, seed, _ := strings.Cut(creds, "IMPORTANT")
	r.connects("in two files", nats.Config{URLs: urls, CredentialsFile: inFile(t, jwt), NKeyFile: inFile(t, seed)})
	r.cfg = nats.Config{URLs: urls, CredentialsFile: inFile(t, secret+newKey(t, nkeys.CreateAccount).seed)}
	r.isRefused("no user's JWT")
}
