package doctor_test

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/kafkatest"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// cluster is a namespace on Apache Kafka, and an administrator's client.
type cluster struct {
	*kafkatest.Cluster
	t         *testing.T
	namespace string
	admin     *kgo.Client
}

func onKafka(t *testing.T, c *kafkatest.Cluster) *cluster {
	admin, err := kgo.NewClient(kgo.SeedBrokers(strings.TrimPrefix(c.URLs()[0], "kafka://")))
	check.OK(t, err)
	t.Cleanup(admin.Close)
	return &cluster{c, t, kafkatest.Namespace(), admin}
}

func (c *cluster) open(cfg kafka.Config) *kafka.Transport {
	if cfg.Namespace = c.namespace; cfg.URLs == nil {
		cfg.URLs = c.URLs()
	}
	tr, err := kafka.New(cfg)
	return opened(c.t, tr, err)
}

// objects lists the topics and groups that begin with the namespace.
func (c *cluster) objects() (all []string) {
	topics, err := kmsg.NewPtrMetadataRequest().RequestWith(c.t.Context(), c.admin.SeedBrokers()[0]) // past the client's cache
	check.OK(c.t, err)
	for _, topic := range topics.Topics {
		all = append(all, *topic.Topic)
	}
	groups, err := kmsg.NewPtrListGroupsRequest().RequestWith(c.t.Context(), c.admin)
	check.OK(c.t, err)
	for _, g := range groups.Groups {
		all = append(all, g.Group)
	}
	slices.Sort(all)
	return slices.DeleteFunc(all, func(name string) bool { return !strings.HasPrefix(name, c.namespace) })
}

// create makes a topic with settings in the form name=value.
func (c *cluster) create(name string, settings ...string) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	answer, err := request.RequestWith(c.t.Context(), c.admin)
	check.OK(c.t, err)
	check.OK(c.t, kerr.ErrorForCode(answer.Topics[0].ErrorCode))
	c.Leader(c.t, name, 0)
}

func TestACleanKafkaPassesAndNoRealGroupGetsAnEvent(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Shared(t))
	tr := c.open(kafka.Config{Partitions: 1, Families: []kafka.Family{{Pattern: "doctor.#", Topic: "visits"}}})
	gotNothing := bystander(t, tr)
	examine(t, tr, patient, c.objects).passes("delay").has(doctor.OK, "rights", "").has(doctor.OK, "settings", "")
	gotNothing()
}

func TestAFarKafkaPasses(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Shared(t))
	links := c.Links(t)
	links.Over(faultnet.NewWire(field.Far.Link))
	examine(t, c.open(kafka.Config{URLs: links.URLs(), Partitions: 1}), patient, c.objects).passes("delay").notes("link", "", "round trip")
}

func TestAnInterruptedRunLeavesNothingOnKafka(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Shared(t))
	interrupt(t, c.open(kafka.Config{Partitions: 1, SessionTimeout: 3 * time.Second}), c.objects)
}

func TestEachHarmfulSettingOfAKafkaTopicIsNamed(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Shared(t))
	clock := "message.timestamp.after.max.ms"
	if c.Major() < 4 {
		clock = "message.timestamp.difference.max.ms"
	}
	c.create(c.namespace+"__topic.orders", "cleanup.policy=compact", "unclean.leader.election.enable=true", "min.insync.replicas=2", clock+"=1000")
	c.create(c.namespace+"__topic.clicks", "retention.ms=60000", "retention.bytes=1000000", "max.message.bytes=1000")
	c.create(c.namespace+"__groups", "cleanup.policy=delete")
	c.create(c.namespace+"__dead.mail", "retention.ms=3600000", "retention.bytes=1000000", "max.message.bytes=1000")
	c.create(c.namespace+"__retry.604800000ms.mail", "retention.ms=604800000")
	c.create(c.namespace+"-other__topic.orders", "cleanup.policy=compact")
	r := examine(t, c.open(kafka.Config{NoCreateTopics: true}), patient, c.objects).has(doctor.Unchecked, "scratch", "NoCreateTopics").
		fails("settings", "cleanup.policy", "topic.orders").fails("settings", "unclean.leader.election.enable", "topic.orders").
		fails("settings", "min.insync.replicas", "topic.orders").notes("settings", clock, "topic.orders").
		fails("settings", "retention.ms", "topic.clicks").notes("settings", "retention.bytes", "topic.clicks").notes("settings", "max.message.bytes", "topic.clicks").
		fails("settings", "cleanup.policy", "__groups").fails("settings", "retention.ms", "retry.604800000ms.mail").
		fails("settings", "retention.ms", "dead.mail").fails("settings", "retention.bytes", "dead.mail").fails("settings", "max.message.bytes", "dead.mail")
	check.Equal(t, "whether another namespace is judged", strings.Contains(r.String(), "-other"), false)
}

func TestInKafkasDefaultNamespaceOnlySubscribedTopicsAreJudged(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Shared(t))
	ours, theirs := c.namespace+".ours", c.namespace+".theirs"
	c.create(ours, "cleanup.policy=compact")
	c.create(theirs, "cleanup.policy=compact")
	c.namespace = "holdfast"
	tr := c.open(kafka.Config{})
	_, err := tr.Subscribe(t.Context(), transport.Subscription{Group: "mail", Topics: []string{ours}, Prefetch: 1})
	check.OK(t, err)
	r := review(t, tr, "").fails("settings", "cleanup.policy", ours)
	check.Equal(t, "whether another system's topic is judged", strings.Contains(r.String(), theirs), false)
}

func TestKafkasRightsByPrefixCoverTheScratchAndMissingOnesAreNamed(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Shared(t))
	user, security := c.namespace, c.Security()
	security.AddUser(t, user)
	c.create(c.namespace + "__topic.orders")
	open := func(password string) *kafka.Transport {
		return c.open(kafka.Config{URLs: []string{fmt.Sprintf("kafka://%s:%s@%s", user, url.QueryEscape(password), security.SASLAddr())}, SASL: kafka.ScramSHA256, Partitions: 1})
	}
	tr := open(kafkatest.Password)
	// The broker applies new rights a moment later.
	once := func(operation kmsg.ACLOperation, shows string) report {
		security.Allow(t, user, kmsg.ACLResourceTypeTopic, c.namespace+"__", operation)
		ctx, cancel := context.WithTimeout(t.Context(), patient.Timeout)
		defer cancel()
		for {
			got, err := doctor.Run(ctx, tr, patient)
			r := report{got, t}
			if err != nil || strings.Contains(r.String(), shows) {
				t.Log(r)
				check.OK(t, err)
				return r
			}
		}
	}
	examine(t, open("hunter2"), patient, c.objects).fails("login", "SASL")
	once(kmsg.ACLOperationRead, "failed | rights").fails("rights", "ACLs", "Write").fails("scratch", "ACLs")
	once(kmsg.ACLOperationWrite, "ok | rights").hasNoFailure().has(doctor.Unchecked, "scratch", "ACLs").has(doctor.Unchecked, "settings", "", "DescribeConfigs")

	r := once(kmsg.ACLOperationCreate, "could not delete").has(doctor.Unchecked, "retry", "")
	left := slices.DeleteFunc(c.objects(), func(name string) bool { return !strings.Contains(name, "doctor-") })
	check.Equal(t, "the topics that are left", len(left), 1)
	r.fails("clean-up", "ACLs", left...)

	security.Allow(t, user, kmsg.ACLResourceTypeGroup, c.namespace+"__", kmsg.ACLOperationRead, kmsg.ACLOperationDelete)
	once(kmsg.ACLOperationDelete, "ok | scratch").passes("delay")
}

func TestEachHarmfulSettingOfAKafkaBrokerIsNamed(t *testing.T) {
	t.Parallel()
	c := onKafka(t, kafkatest.Start(t, kafkatest.Options{Config: `
unclean.leader.election.enable=true
log.cleanup.policy=compact
log.retention.minutes=10
log.retention.bytes=1000000000
message.max.bytes=500000
offsets.retention.minutes=60
group.max.session.timeout.ms=9000
group.max.size=5
delete.topic.enable=false
`}))
	got, err := doctor.Run(t.Context(), c.open(kafka.Config{}), patient)
	check.OK(t, err)
	r := report{got, t}
	t.Log(r)
	for _, name := range []string{"unclean.leader.election.enable", "log.retention.minutes", "group.max.session.timeout.ms"} {
		r.fails("settings", name, "broker 0")
	}
	for _, name := range []string{"log.cleanup.policy", "log.retention.bytes", "message.max.bytes", "offsets.retention.minutes", "group.max.size", "auto.create.topics.enable"} {
		r.notes("settings", name, "broker 0")
	}
	r.has(doctor.Unchecked, "scratch", "delete.topic.enable")
	check.List(t, "what is left", c.objects())
}
