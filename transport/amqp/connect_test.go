package amqp_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

func TestBadSettingsAreRefusedByNameWithoutThePassword(t *testing.T) {
	const good = "amqp://u:hunter2@h"
	with := func(u string) amqp.Config { return amqp.Config{URLs: []string{u}} }
	for _, c := range []struct {
		cfg  amqp.Config
		want string
	}{
		{amqp.Config{}, "URLs has 0"},
		{amqp.Config{URLs: []string{good, "u:hunter2@h/v"}}, "URLs[1]: the URL must start with amqp://"},
		{with("rabbitmq://u:hunter2@h"), "must start with amqp://"},
		{with("nats://u:hunter2@h"), "must start with amqp://"},
		{with("amqp://u:hunter2%zz@h"), "percent-encode"},
		{with("amqp://u:12/hunter2@h"), "percent-encode"},
		{with("amqp://u:12#hunter2@h"), "percent-encode"},
		{with("amqp://u:12?hunter2@h"), "percent-encode"},
		{with("amqp://u:hunter2"), "malformed"},
		{with("amqp://u:hunter2@"), "must name a host"},
		{with(good + ":70000"), "port"},
		{with(good + " " + good), "several URLs"},
		{with(good + "?frame_max=100"), "frame_max"},
		{with(good + "?connection_attempts=3"), `"connection_attempts"`},
		{with(good + "?verify=verify_peer"), "not amqps://"},
		{with("amqps://u:hunter2@h?verify=verify_none"), "verify must be verify_peer"},
		{with("amqps://h?password=hunter2"), "Config.TLS"},
		{with("amqps://h?server_name_indication=disable"), "Config.TLS"},
		{amqp.Config{URLs: []string{good}, ManagementURL: "ftp://u:hunter2@h"}, "management URL"},
		{amqp.Config{URLs: []string{good}, ManagementURL: "u:hunter2@h"}, "management URL"},
		{with(good + "/" + strings.Repeat("v", 256)), "vhost is 256 bytes"},
		{with(good + "?heartbeet=1"), `"heartbeet"`},
		{with(good + "?heartbeat=soon"), "whole numbers"},
		{with(good + "?heartbeat=0"), "silent link"},
		{with(good + "?auth_mechanism=magic"), "auth_mechanism"},
		{with(good + "?cacertfile=ca.pem"), "not amqps://"},
		{with("amqps://u:hunter2@h?certfile=c.pem"), "keyfile"},
		{amqp.Config{URLs: []string{good}, TLS: &tls.Config{}}, "not amqps://"},
		{amqp.Config{URLs: []string{good + "?heartbeat=3"}, Heartbeat: time.Second}, "keep one"},
		{amqp.Config{URLs: []string{good}, Heartbeat: 1500 * time.Millisecond}, "Heartbeat"},
		{amqp.Config{URLs: []string{good}, Namespace: "a.b"}, "Namespace"},
		{amqp.Config{URLs: []string{good}, Namespace: "amq"}, "Namespace"},
		{amqp.Config{URLs: []string{good}, QueueType: "stream"}, "QueueType"},
		{amqp.Config{URLs: []string{good}, MaxBodyBytes: -1}, "MaxBodyBytes"},
		{amqp.Config{URLs: []string{good}, ConnectTimeout: -1}, "ConnectTimeout"},
		{amqp.Config{URLs: []string{good}, AckTimeout: 30}, "AckTimeout"},
	} {
		if _, err := amqp.New(c.cfg); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error()+c.cfg.String(), "hunter2") {
			t.Errorf("%v: got %v, want an error that mentions %q", c.cfg, err, c.want)
		}
	}
}

func TestPrintingShowsNoPassword(t *testing.T) {
	cfg := amqp.Config{URLs: []string{" AMQP://u:hunter2@h:1/v\n"}, ManagementURL: "https://u:hunter2@h"}
	tr, err := amqp.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %v %v %#v", cfg, cfg, cfg, &cfg, tr, tr)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "cfg", cfg)
	if strings.Contains(out.String(), "hunter2") || strings.Count(out.String(), "amqp://h:1/v") != 7 {
		t.Errorf("printed %s", &out)
	}
}

func TestTheFirstPublishNamesWhatIsWrongWithTheConnection(t *testing.T) {
	r := shared(t)
	good, dead := r.cfg.URLs[0], faultnet.DeadAddr(t)
	for u, words := range map[string][]string{
		strings.Replace(good, "@", "x@", 1):       {"wrong user name or password", r.node.User(), "ACCESS_REFUSED"},
		strings.TrimSuffix(good, "/") + "/absent": {"vhost absent not found", "check the vhost"},
		r.node.URLVia(dead):                       {dead, "connection refused"},
		r.node.URLVia(r.node.TLSAddr()):           {r.node.TLSAddr()},
	} {
		r.cfg.URLs = []string{u}
		bus := r.bus(eventbus.Config{})
		r.refused(bus.Publish(r.ctx(), &transport.Message{Topic: "n"}), words...)
		if s := bus.Stats(); s.Accepted != 0 {
			t.Errorf("stats are %+v", s)
		}
	}
}

func TestAVhostWithAnAwkwardNameAndPassword(t *testing.T) {
	r := shared(t)
	user, password, vhost := r.cfg.Namespace, "p@ss/w:rd #?%", "team/"+r.cfg.Namespace
	r.node.Ctl(t, "add_vhost", vhost)
	r.node.Ctl(t, "add_user", user, password)
	r.node.Ctl(t, "set_permissions", "-p", vhost, user, ".*", ".*", ".*")
	r.cfg.URLs = []string{"amqp://" + url.UserPassword(user, password).String() + "@" + r.proxy.Addr() + "/" + url.PathEscape(vhost)}
	tr := r.open()
	c := r.join(tr)
	r.send(tr, "a")
	d := r.expect(c, "a")
	r.proxy.Cut()
	<-d.Claim.Done()
	r.proxy.Restore()
	r.expect(c, "a") // it logged in again
	if r.depth(r.name("group.g")) != -1 {
		t.Error("the queue is in the default vhost")
	}
}

func TestEachFormOfAddressConnects(t *testing.T) {
	r := shared(t)
	user, addr, dead := r.cfg.Namespace, r.proxy.Addr(), faultnet.DeadAddr(t)
	const password = "Qr(t^9,x"
	r.node.AddUser(t, user, password, rabbittest.AllRights)
	login := user + ":" + password + "@"
	c := r.join(r.open())
	for _, u := range []string{
		"amqp://" + login + addr,
		"amqp://" + url.UserPassword(user, password).String() + "@" + addr + "/%2f",
		"AMQP://" + login + addr + "//",
		"amqp://" + login + dead + "," + addr + "/",
		"amqp://" + login + dead + ", amqp://" + login + addr,
		login + addr,
		"amqp://" + login + addr + "?frame_max=8192&heartbeat=30&connection_timeout=60000&channel_max=100&auth_mechanism=AMQPLAIN",
	} {
		r.cfg.URLs = []string{u}
		body := u + strings.Repeat(".", 20_000) // several frames of the smallest size
		r.send(r.open(), body)
		r.settle(r.expect(c, body), transport.Ack)
	}
	big := &transport.Message{Topic: "n", Headers: map[string]string{"h": strings.Repeat("v", 8192)}}
	r.refused(r.open().Publish(r.ctx(), big), "frame_max")
}

func TestTLS(t *testing.T) {
	r := shared(t)
	certs := r.node.Certs()
	secure := strings.Replace(r.node.URLVia(r.node.TLSAddr()), "amqp:", "amqps:", 1)
	external := "amqps://" + r.node.TLSAddr() + "?auth_mechanism=external"
	files := "&" + url.Values{"cacertfile": {certs.CAFile}, "certfile": {certs.ClientCertFile}, "keyfile": {certs.ClientKeyFile}}.Encode()
	for _, c := range []struct {
		name, url string
		tls       *tls.Config
		refusal   string
	}{
		{"server certificate", secure, certs.ClientConfig(), ""},
		{"mutual", external, certs.MutualConfig(), ""},
		{"mutual, from files", external + files, nil, ""},
		{"as a shovel has it", external + files + "&verify=verify_peer&fail_if_no_peer_cert=true&customize_hostname_check=https", nil, ""},
		{"no scheme", r.node.User() + ":" + r.node.Password() + "@" + r.node.TLSAddr(), certs.ClientConfig(), ""},
		{"unknown authority", secure, nil, "certificate"},
		{"no client certificate", external, certs.ClientConfig(), "ACCESS_REFUSED"},
		{"missing file", secure + "?cacertfile=absent.pem", nil, "absent.pem"},
	} {
		r.cfg.URLs, r.cfg.TLS = []string{c.url}, c.tls
		tr := r.open()
		if c.refusal != "" {
			r.refused(tr.Connect(r.ctx()), c.refusal)
			continue
		}
		consumer := r.join(tr)
		r.send(tr, c.name)
		r.settle(r.expect(consumer, c.name), transport.Ack)
		r.must(tr.Close(r.ctx()))
	}
}
