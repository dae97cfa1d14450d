package kafka_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

// These helpers act as another client or an administrator would, and take Kafka's own names.

// topic returns Kafka's name for a topic of events.
func (r *rig) topic(name string) string {
	if r.cfg.Namespace == "" {
		return name
	}
	return r.own("topic." + name)
}

// own returns Kafka's name for something of the namespace's, such as "dead.g".
func (r *rig) own(name string) string { return cmp.Or(r.cfg.Namespace, "holdfast") + "__" + name }

// groupID returns Kafka's name for the group "g".
func (r *rig) groupID() string {
	if r.cfg.Namespace == "" {
		return "g"
	}
	return r.own("group.g")
}

// client returns a client that shares no code with the transport.
func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	r.Helper()
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.Addrs()...))...)
	check.OK(r, err)
	r.Cleanup(c.Close)
	return c
}

// read returns the first n records of a Kafka topic.
func (r *rig) read(topic string, n int) (records []*kgo.Record) {
	r.Helper()
	for c := r.client(kgo.ConsumeTopics(topic)); len(records) < n; {
		fetches := c.PollFetches(r.ctx)
		check.OK(r, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// wantStored fails unless a topic begins with the given values.
func (r *rig) wantStored(topic string, want ...string) {
	r.Helper()
	var got []string
	for _, record := range r.read(topic, len(want)) {
		got = append(got, string(record.Value))
	}
	check.List(r, "stored", got, want...)
}

// ask uses a new client, which remembers nothing of the cluster.
func ask[R kmsg.Response](r *rig, request kmsg.Request) R {
	r.Helper()
	client := r.client()
	defer client.Close()
	answer, err := client.Request(r.ctx, request)
	check.OK(r, err)
	return answer.(R)
}

// describe asks the first broker.
func (r *rig) describe(topic string) []kmsg.MetadataResponseTopicPartition {
	r.Helper()
	client := r.client()
	defer client.Close()
	answer, err := client.SeedBrokers()[0].Request(r.ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	check.OK(r, err)
	return answer.(*kmsg.MetadataResponse).Topics[0].Partitions
}

// partitions is 0 for a topic that does not exist.
func (r *rig) partitions(topic string) int { return len(r.describe(topic)) }

func (r *rig) awaitPartitions(topic string, n int32) {
	r.Helper()
	r.eventually("the brokers know of the change to "+topic, func() bool { return r.partitions(topic) == int(n) })
}

// create makes a topic with one replica. Each setting is NAME=VALUE.
func (r *rig) create(topic string, partitions int32, settings ...string) {
	r.Helper()
	r.createAs(kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1}, settings...)
}

func (r *rig) createAs(spec kmsg.CreateTopicsRequestTopic, settings ...string) {
	r.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	var code int16
	r.eventually("an earlier topic of that name is gone", func() bool {
		code = ask[*kmsg.CreateTopicsResponse](r, &kmsg.CreateTopicsRequest{TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{spec}}).Topics[0].ErrorCode
		return code != kerr.TopicAlreadyExists.Code
	})
	check.OK(r, kerr.ErrorForCode(code))
	r.awaitPartitions(spec.Topic, max(spec.NumPartitions, int32(len(spec.ReplicaAssignment))))
}

func (r *rig) grow(topic string, partitions int32) {
	r.Helper()
	answer := ask[*kmsg.CreatePartitionsResponse](r, &kmsg.CreatePartitionsRequest{
		TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: partitions}},
	})
	check.OK(r, kerr.ErrorForCode(answer.Topics[0].ErrorCode))
	r.awaitPartitions(topic, partitions)
}

// remove deletes a topic, and does not wait to see it gone.
func (r *rig) remove(topic string) {
	r.Helper()
	answer := ask[*kmsg.DeleteTopicsResponse](r, &kmsg.DeleteTopicsRequest{
		TimeoutMillis: 60_000, TopicNames: []string{topic}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}},
	})
	check.OK(r, kerr.ErrorForCode(answer.Topics[0].ErrorCode))
}

func (r *rig) deleteTopic(topic string) {
	r.Helper()
	r.remove(topic)
	r.awaitPartitions(topic, 0)
}

// deleteBefore does to a topic's first partition what retention does.
func (r *rig) deleteBefore(topic string, offset int64) {
	r.Helper()
	answer := ask[*kmsg.DeleteRecordsResponse](r, &kmsg.DeleteRecordsRequest{TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}})
	check.OK(r, kerr.ErrorForCode(answer.Topics[0].Partitions[0].ErrorCode))
}

// awaitMembers waits until the group "g" is stable, with n members.
func (r *rig) awaitMembers(n int) {
	r.Helper()
	r.eventually("the group is stable", func() bool {
		group := ask[*kmsg.DescribeGroupsResponse](r, &kmsg.DescribeGroupsRequest{Groups: []string{r.groupID()}}).Groups[0]
		return group.State == "Stable" && len(group.Members) == n
	})
}

// objects names the namespace's topics and consumer groups, and the keys that are live in its topic of groups.
func (r *rig) objects() (names []string) {
	r.Helper()
	for _, topic := range ask[*kmsg.MetadataResponse](r, &kmsg.MetadataRequest{}).Topics {
		names = append(names, *topic.Topic)
	}
	for _, group := range ask[*kmsg.ListGroupsResponse](r, &kmsg.ListGroupsRequest{}).Groups {
		names = append(names, group.Group)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, r.own("")) })
	if slices.Contains(names, r.own("groups")) {
		live := map[string]bool{}
		for _, record := range r.read(r.own("groups"), int(r.end(r.own("groups"), 0))) {
			live[string(record.Key)] = record.Value != nil
		}
		maps.DeleteFunc(live, func(_ string, live bool) bool { return !live })
		names = slices.AppendSeq(names, maps.Keys(live))
	}
	slices.Sort(names)
	return names
}

// end returns the offset of a partition's next record.
func (r *rig) end(topic string, partition int32) int64 {
	r.Helper()
	got := ask[*kmsg.ListOffsetsResponse](r, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: -1}},
	}}}).Topics[0].Partitions[0]
	check.OK(r, kerr.ErrorForCode(got.ErrorCode))
	return got.Offset
}
