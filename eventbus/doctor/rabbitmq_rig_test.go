package doctor_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport/amqp"
)

type object = map[string]any

// vhost is a test's own part of a node. The HTTP API sets it up, which is far cheaper than rabbitmqctl.
type vhost struct {
	t    *testing.T
	node *rabbittest.Node
	name string
	url  string
}

func newVhost(t *testing.T, node *rabbittest.Node) *vhost {
	v := &vhost{t: t, node: node, name: rand.Text()}
	v.url = node.URL() + v.name
	v.put("vhosts/"+v.name, object{})
	v.put("permissions/"+v.name+"/"+node.User(), object{"configure": ".*", "write": ".*", "read": ".*"})
	return v
}

func (v *vhost) ask(method, path string, body io.Reader) []byte {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.node.ManagementURL()+"/api/"+path, body)
	check.OK(v.t, err)
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	answer, err := http.DefaultClient.Do(request)
	check.OK(v.t, err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	if err != nil || answer.StatusCode >= 300 {
		v.t.Fatalf("%s %s: %s %s %v", method, path, answer.Status, text, err)
	}
	return text
}

func (v *vhost) put(path string, value object) {
	v.t.Helper()
	body, err := json.Marshal(value)
	check.OK(v.t, err)
	v.ask(http.MethodPut, path, bytes.NewReader(body))
}

func (v *vhost) policy(name, pattern string, priority int, keys object) {
	v.t.Helper()
	v.put("policies/"+v.name+"/"+name, object{"pattern": pattern, "priority": priority, "apply-to": "all", "definition": keys})
}

func (v *vhost) operatorPolicy(name, pattern string, keys object) {
	v.t.Helper()
	v.put("operator-policies/"+v.name+"/"+name, object{"pattern": pattern, "apply-to": "queues", "definition": keys})
}

// as makes a user with these rights and tags, whom later transports log in as. It returns that user's management URL.
func (v *vhost) as(configure, write, read, tags string) string {
	v.put("users/"+v.name, object{"password": "pw" + v.name, "tags": tags})
	v.put("permissions/"+v.name+"/"+v.name, object{"configure": configure, "write": write, "read": read})
	v.url = fmt.Sprintf("amqp://%s:pw%[1]s@%s/%[1]s", v.name, v.node.Addr())
	_, address, _ := bytes.Cut([]byte(v.node.ManagementURL()), []byte("@"))
	return fmt.Sprintf("http://%s:pw%[1]s@%s", v.name, address)
}

func (v *vhost) open(cfg amqp.Config) *amqp.Transport {
	v.t.Helper()
	cfg.URLs, cfg.Namespace = []string{v.url}, "shop"
	tr, err := amqp.New(cfg)
	return opened(v.t, tr, err)
}

// objects lists the vhost's exchanges, queues and bindings.
func (v *vhost) objects() (all []string) {
	for _, kind := range []string{"exchanges", "queues", "bindings"} {
		var listed []struct{ Name, Source, Destination string }
		check.OK(v.t, json.Unmarshal(v.ask(http.MethodGet, kind+"/"+v.name+"?disable_stats=true", nil), &listed))
		for _, o := range listed {
			all = append(all, fmt.Sprint(kind, o))
		}
	}
	slices.Sort(all)
	return all
}
