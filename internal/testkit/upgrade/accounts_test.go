package upgrade

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/internal/testkit/natstest"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"
)

// account has exactly the rights that the release's manual asks for. Users have set these up, so never add one.
type account struct {
	broker broker

	// create makes the account, and changes b to log in with it.
	create func(t *testing.T, b *replica.Broker)

	// prepared says that it may make no object, so an administrator runs the release first.
	prepared bool
}

var accounts = []account{
	{broker: rabbitMQ.with("Declare", ""), create: rabbitAccount(true)},
	{broker: plainRabbitMQ.with("CheckOnly", `{"Topology": "check"}`), create: rabbitAccount(false), prepared: true},
	{broker: plainRabbitMQ.with("LeaveAlone", `{"Topology": "none"}`), create: rabbitAccount(false), prepared: true},
	{broker: nats, create: natsAccount},
	{broker: kafka, create: kafkaAccount(kmsg.ACLOperationCreate)},
	{broker: kafka.with("NoCreateTopics", `{"NoCreateTopics": true}`), create: kafkaAccount(), prepared: true},
}

// The release runs on each account too, which shows that the rights were enough.
func TestTheRightsAndObjectsOfTheReleaseAreEnough(t *testing.T) {
	t.Parallel()
	for _, a := range accounts {
		for _, versions := range bothOrders {
			if a.prepared && versions[0] == current {
				continue // neither makes an object, so the order does not matter
			}
			t.Run(fmt.Sprintf("%s/%s_first", a.broker.name, versions[0]), func(t *testing.T) {
				t.Parallel()
				d := deploy(t, a.broker)
				if a.prepared {
					administrator := d.start(released, func(c *replica.Config) { c.Broker.Settings = "" })
					d.useEverything(administrator, 1)
					administrator.stop()
				}
				a.create(t, &d.config.Broker)
				for _, v := range versions {
					p := d.start(v)
					if v == released {
						d.useEverything(p, 1)
					} else {
						d.useEverything(p, 3) // for 6 s, in which a check that it repeats would be denied
						health := ask[replica.Health](p, "Health", none)
						check.Equal(t, fmt.Sprintf("the health, for the reasons %q", health.Reasons), health.Condition, eventbus.Healthy)
					}
					p.stop()
				}
			})
		}
	}
}

// useEverything has a replica send events down each path, some through a number of long retries.
func (d *deployment) useEverything(p *process, longRetries int) {
	d.t.Helper()
	failOften := func(a replica.Attempt) replica.Verdict {
		if a.Number <= longRetries {
			return retry(replica.Long)
		}
		return accept
	}
	postponeOnce := func(a replica.Attempt) replica.Verdict {
		if a.PostponedAt.IsZero() {
			return postpone(replica.Short)
		}
		return accept
	}
	p.join(groups...)
	for _, g := range groups {
		p.publish(slices.Concat(d.round(g, "key", failOften), d.round(g, "late", postponeOnce), d.delayedRound(g)))
	}
	for _, g := range groups {
		dead := p.publish(d.round(g, "dead", dieOnce))
		d.awaitAction(replica.Reject, dead)
		d.checkDead(p, g, dead)
		d.replay(p, g, p, dead)
	}
	if d.broker.ephemerals {
		ephemeral := replica.Group{Topic: "cache.cleared"}
		p.join(ephemeral)
		p.publish(d.round(ephemeral, "key", acceptAll))
	}
	d.checkRequests(p, p)
	d.awaitAll()
}

// rabbitNames is what follows the namespace in the release's table of exchanges and queues.
var rabbitNames = []string{
	``, `\.group\..+`, `\.dead\..+`, `\.partition\.\d+\..+`, `\.ordered\..+`, `\.unkeyed\.\d+\..+`,
	`\.delay\.(quorum|classic)\.\d+ms`, `\.delay\.quorum\.\d+ms\.(mail|search\.v2:eu)`, `\.retry`, `\.orphans`,
	`\.later\.(1?\d|2[012]|due)`, `\.ephemeral\..+`, `\.reply\..+`,
}

func rabbitAccount(mayConfigure bool) func(*testing.T, *replica.Broker) {
	return func(t *testing.T, b *replica.Broker) {
		node, user, password := rabbittest.Shared(t), b.Namespace, rand.Text()
		names := fmt.Sprintf("^%s(%s)$", b.Namespace, strings.Join(rabbitNames, "|"))
		configure := "^$"
		if mayConfigure {
			configure = names
		}
		node.AddUser(t, user, password, rabbittest.Rights{Configure: configure, Write: names + `|^amq\.default$`, Read: names})
		b.URL = login("amqp", user, password, node.Addr())
	}
}

// natsAccount starts a server of its own, since its users are part of its options.
func natsAccount(t *testing.T, b *replica.Broker) {
	ns, password := b.Namespace, rand.Text()
	publish := []string{ns + ".>", ns + "~dead.>", ns + "~state.>", ns + "~replay.>", "$JS.ACK.>", "_INBOX.>"}
	for _, stream := range []string{ns, ns + "~dead", ns + "~state"} {
		for _, call := range []string{"STREAM.*", "STREAM.*.*", "CONSUMER.*", "CONSUMER.*.*"} {
			publish = append(publish, "$JS.API."+call+"."+stream, "$JS.API."+call+"."+stream+".>")
		}
	}
	s := natstest.Start(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "app", Password: password, Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: publish}, Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}},
		}}}
	})
	b.URL = login("nats", "app", password, s.Addr())
}

func kafkaAccount(more ...kmsg.ACLOperation) func(*testing.T, *replica.Broker) {
	return func(t *testing.T, b *replica.Broker) {
		security, user := kafkatest.Shared(t).Security(), b.Namespace
		onTopics := append([]kmsg.ACLOperation{kmsg.ACLOperationDescribe, kmsg.ACLOperationRead, kmsg.ACLOperationWrite}, more...)
		security.Allow(t, user, kmsg.ACLResourceTypeTopic, b.Namespace, onTopics...)
		security.Allow(t, user, kmsg.ACLResourceTypeGroup, b.Namespace, kmsg.ACLOperationRead)
		security.AddUser(t, user) // last, since it waits for the broker to have it
		b.URL, b.CAFile = login("kafkas", user, kafkatest.Password, security.SASLTLSAddr()), security.Certs.CAFile
	}
}

func login(scheme, user, password, addr string) string {
	return (&url.URL{Scheme: scheme, User: url.UserPassword(user, password), Host: addr}).String()
}
