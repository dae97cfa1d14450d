package main

import (
	"strings"
	"testing"
	"time"
)

// Nothing here connects.
func TestAFlagForAnotherBrokerIsRefused(t *testing.T) {
	_, err := openBroker(brokerFlags{URLs: []string{"kafka://u:p@127.0.0.1"}, SASL: "scram-sha-512"})
	check(t, err)
	for want, flags := range map[string]brokerFlags{
		"SASL":            {URLs: []string{"nats://127.0.0.1"}, SASL: "plain"},
		"queue's name":    {URLs: []string{"nats://127.0.0.1"}, Queues: map[string]string{"mail": "legacy"}},
		"queue type":      {URLs: []string{"kafka://127.0.0.1"}, QueueType: "classic"},
		"ack timeout":     {URLs: []string{"kafka://127.0.0.1"}, AckTimeout: time.Minute},
		"must start with": {URLs: []string{"memory://"}},
	} {
		if _, err := openBroker(flags); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v; want an error with %q", flags, err, want)
		}
	}
}
