package doctor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
)

var classic = amqp.Config{QueueType: amqp.Classic}

// TestOnRabbitMQ has one node for all its cases, and a vhost for each.
func TestOnRabbitMQ(t *testing.T) {
	t.Parallel()
	node := rabbittest.Start(t, rabbittest.Options{Management: true})
	for name, test := range map[string]func(*testing.T, *vhost){
		"ACleanBrokerPassesAndNoRealObjectIsTouched": aCleanBrokerPasses,
		"AFarBrokerPassesWithRightsByPrefix":         aFarBrokerPasses,
		"WhatHoldfastCopesWithIsANote":               whatHoldfastCopesWithIsANote,
		"AnInterruptedRunLeavesNothing":              func(t *testing.T, v *vhost) { interrupt(t, v.open(amqp.Config{}), v.objects) },
		"ALengthLimitThatDropsIsFoundByExperiment":   aLengthLimitThatDropsIsFound,
		"ALengthLimitThatRefusesIsANote":             aLengthLimitThatRefusesIsANote,
		"AShortTTLIsFoundByExperiment":               aShortTTLIsFound,
		"ADeliveryLimitAndDropHeadAreFound":          aDeliveryLimitAndDropHeadAreFound,
		"TheManagementAPINamesEachKey":               theManagementAPINamesEachKey,
		"OnlyThePolicyThatAppliesCounts":             onlyThePolicyThatAppliesCounts,
		"MissingRightsAreNamed":                      missingRightsAreNamed,
		"LimitsAreNamed":                             limitsAreNamed,
		"WhatCannotBeDeletedIsNamed":                 whatCannotBeDeletedIsNamed,
		"WrongLoginsAreNamedWithoutThePassword":      wrongLoginsAreNamed,
		"RiskyChoicesAreNoted":                       riskyChoicesAreNoted,
		"AnythingMayAnswerAtTheManagementURL":        anythingMayAnswer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newVhost(t, node))
		})
	}
}

func aCleanBrokerPasses(t *testing.T, v *vhost) {
	tr := v.open(amqp.Config{Exchanges: []amqp.Exchange{{Name: "legacy", Kind: amqp.Fanout, Topics: []string{"doctor.#"}}}})
	gotNothing := bystander(t, tr)
	cfg := patient
	cfg.ManagementURL = v.node.ManagementURL()
	r := examine(t, tr, cfg, v.objects).passes().has(doctor.OK, "rights", "").has(doctor.OK, "settings", "")
	check.Contains(t, r.ScratchNamespace, "shop.doctor-")
	gotNothing()
}

func aFarBrokerPasses(t *testing.T, v *vhost) {
	v.as(`^shop(\.|$)`, `^shop(\.|$)|^amq\.default$`, `^shop(\.|$)`, "")
	proxy := faultnet.New(t, v.node.Addr())
	field.Far.Apply(proxy)
	v.url = strings.Replace(v.url, v.node.Addr(), proxy.Addr(), 1)
	examine(t, v.open(amqp.Config{ConnectTimeout: time.Minute}), patient, v.objects).passes().
		notes("link", "", "round trip").has(doctor.Unchecked, "settings", "", "only real groups")
}

func whatHoldfastCopesWithIsANote(t *testing.T, v *vhost) {
	v.policy("hosted", ".*", 0, object{"overflow": "reject-publish", "max-length": 8_000_000, "dead-letter-routing-key": "dead"})
	examine(t, v.open(amqp.Config{}), patient, v.objects).passes().
		notes("settings", "overflow", "reject-publish").notes("settings", "dead-letter-routing-key", `"dead"`)
}

func aLengthLimitThatDropsIsFound(t *testing.T, v *vhost) {
	v.operatorPolicy("cap", `^shop\.`, object{"max-length": 10})
	examine(t, watched{Transport: v.open(classic), losing: []string{"backlog", "delay", "order"}}, patient, v.objects).
		fails("backlog", "max-length", "100 confirmed, 10 delivered, 10 in the dead letters")
}

func aLengthLimitThatRefusesIsANote(t *testing.T, v *vhost) {
	v.operatorPolicy("cap", `^shop\.`, object{"max-length": 60})
	examine(t, v.open(amqp.Config{}), patient, v.objects).hasNoFailure().notes("backlog", "max-length", "lost none")
}

func aShortTTLIsFound(t *testing.T, v *vhost) {
	v.policy("ttl", `^shop\.`, 0, object{"message-ttl": 300})
	examine(t, watched{Transport: v.open(classic), losing: []string{"backlog", "redelivery"}}, doctor.Config{Timeout: 30 * time.Second}, v.objects).
		fails("backlog", "message-ttl", "100 confirmed, 0 delivered")
}

func aDeliveryLimitAndDropHeadAreFound(t *testing.T, v *vhost) {
	v.policy("limit", "^shop", 0, object{"delivery-limit": 3, "overflow": "drop-head"})
	examine(t, watched{Transport: v.open(amqp.Config{}), losing: []string{"redelivery"}}, patient, v.objects).
		fails("redelivery", "delivery-limit", "after delivery 4").fails("settings", "overflow", "drop-head")
}

func theManagementAPINamesEachKey(t *testing.T, v *vhost) {
	tr := v.open(amqp.Config{RequireRoute: true})
	bystander(t, tr)
	keys := object{
		"message-ttl": 3_600_000, "expires": 86_400_000, "delivery-limit": 50, "overflow": "reject-publish-dlx", "max-length-bytes": 1 << 30,
		"dead-letter-exchange": "x", "dead-letter-routing-key": "k", "dead-letter-strategy": "at-most-once",
	}
	harmful := []string{"message-ttl", "expires", "delivery-limit", "overflow", "max-length-bytes"}
	if !strings.HasPrefix(v.node.Version(), "3.") {
		keys["consumer-timeout"], harmful = 60_000, append(harmful, "consumer-timeout")
	}
	v.policy("one-group", `\.real$`, 1, keys)
	v.policy("ae", "^shop$", 0, object{"alternate-exchange": "rest"})
	r := review(t, tr, v.as("", "", ".*", "policymaker")).fails("settings", "alternate-exchange", `exchange "shop"`)
	for _, key := range harmful {
		r.fails("settings", key, `queue "shop.dead.real", queue "shop.group.real": the policy "one-group" sets `+key)
	}
	r.notes("settings", "dead-letter-exchange").notes("settings", "dead-letter-routing-key").notes("settings", "dead-letter-strategy")
}

func onlyThePolicyThatAppliesCounts(t *testing.T, v *vhost) {
	api, quorum := v.node.ManagementURL(), v.open(amqp.Config{})
	v.policy("all", ".*", 0, object{"message-ttl": 1000})
	review(t, quorum, api).fails("settings", "message-ttl", `"shop.group.GROUP"`)

	v.policy("own", `^shop\.`, 100, object{"max-length": 1000})
	v.policy("skips-quorum", ".*", 200, object{"expires": 1000, "queue-mode": "lazy"})
	v.operatorPolicy("others", `^(?!(shop|mall)\.)`, object{"message-ttl": 1000})
	v.operatorPolicy("unreadable", `(?<!shop)x`, object{"expires": 1000})
	review(t, quorum, api).hasNoFailure().notes("settings", "max-length", `policy "own"`).has(doctor.Unchecked, "settings", "", `"unreadable"`, "expires")

	v.operatorPolicy("others", `^(?!mall\.)`, object{"max-length": 10})
	review(t, quorum, api).hasNoFailure().notes("settings", "max-length", `operator policy "others" sets max-length to 10`)
	review(t, v.open(classic), api).fails("settings", "max-length", "to 10;").fails("settings", "expires", `"skips-quorum"`)
}

func missingRightsAreNamed(t *testing.T, v *vhost) {
	v.as(".*", `^shop\.`, ".*", "")
	review(t, v.open(amqp.Config{}), "").fails("rights", "permissions", `exchange "shop"`, "write")
	v.as("", ".*", ".*", "")
	examine(t, v.open(amqp.Config{}), patient, v.objects).fails("scratch", "permissions").has(doctor.Unchecked, "retry", "").has(doctor.OK, "clean-up", "")
	examine(t, v.open(amqp.Config{Topology: amqp.CheckOnly}), patient, v.objects).hasNoFailure().has(doctor.Unchecked, "scratch", "permissions")
}

func limitsAreNamed(t *testing.T, v *vhost) {
	v.put("vhost-limits/"+v.name+"/max-queues", object{"value": 1})
	cfg := patient
	cfg.ManagementURL = v.node.ManagementURL()
	examine(t, v.open(amqp.Config{}), cfg, v.objects).fails("scratch", "max-queues").notes("settings", "max-queues", "is 1")
	v.put("vhost-limits/"+v.name+"/max-queues", object{"value": -1})
	v.as(".*", ".*", ".*", "")
	v.put("user-limits/"+v.name+"/max-channels", object{"value": 3})
	r := examine(t, v.open(classic), doctor.Config{ManagementURL: cfg.ManagementURL, Timeout: 5 * time.Second}, v.objects)
	r.notes("settings", "max-channels", "is 3").has(doctor.OK, "clean-up", "")
	v.put("vhost-limits/"+v.name+"/max-connections", object{"value": 0})
	examine(t, v.open(amqp.Config{}), patient, v.objects).fails("login", "max-connections")
}

func whatCannotBeDeletedIsNamed(t *testing.T, v *vhost) {
	proxy := faultnet.New(t, v.node.Addr())
	v.url = v.node.URLVia(proxy.Addr()) + v.name
	got, err := doctor.Run(t.Context(), watched{Transport: v.open(classic), before: func(*transport.Message) { proxy.Cut() }}, patient)
	check.OK(t, err)
	r := report{got, t}
	t.Log(r)
	left := 0
	for _, o := range v.objects() {
		if kind, name, _ := strings.Cut(strings.TrimSuffix(o, "  }"), "s{"); kind != "binding" && strings.HasPrefix(name, "shop") {
			left++
			r.fails("clean-up", "", fmt.Sprintf("%s %q", kind, name))
		}
	}
	check.Equal(t, "whether something was left", left > 0, true)
}

func wrongLoginsAreNamed(t *testing.T, v *vhost) {
	wrong := strings.NewReplacer(v.node.Password(), "hunter2").Replace
	r := review(t, v.open(classic), wrong(v.node.ManagementURL())).fails("settings", "management URL", "401")
	right := v.url
	v.url = wrong(right)
	shown := r.String() + examine(t, v.open(classic), patient, v.objects).fails("login", "password").has(doctor.Unchecked, "publish", "").String()
	check.Equal(t, "whether the password is shown", strings.Contains(shown, "hunter2"), false)
	v.url = right + "-not"
	examine(t, v.open(classic), patient, v.objects).fails("login", "vhost")
}

func riskyChoicesAreNoted(t *testing.T, v *vhost) {
	const token = "eyJhunter2.b.c"
	v.as(".*", ".*", ".*", "")
	v.put("users/"+v.name, object{"password": token, "tags": ""})
	v.url = strings.Replace(v.url, "pw"+v.name, token, 1)
	r := review(t, v.open(classic), v.node.ManagementURL()).hasNoFailure().notes("settings", "Credentials", "OAuth 2").notes("settings", "QueueType", "one node")
	check.Equal(t, "whether the token is shown", strings.Contains(r.String(), "hunter2"), false)
}

func anythingMayAnswer(t *testing.T, v *vhost) {
	for want, answer := range map[string]http.HandlerFunc{
		"more than 16 MiB": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 1<<20))
			}
		},
		"does not answer as": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"answers 302":        func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) },
	} {
		server := httptest.NewServer(answer)
		review(t, v.open(classic), strings.Replace(server.URL, "//", "//ada:hunter2@", 1)).fails("settings", "management URL", want)
		server.Close()
	}
}
