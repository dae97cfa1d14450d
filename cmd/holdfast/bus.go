package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport"
)

const urlVariable = "HOLDFAST_URL"

// grace is how long a command that was told to stop may still wait for the broker.
const grace = 3 * time.Second

func (a *app) addBrokerFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	// The variable is not the flag's default, which --help would print.
	flags.StringVar(&a.broker.SASL, "sasl", "", "Kafka's login `MECHANISM`: plain (the default), scram-sha-256, scram-sha-512, or oauthbearer with the token as the password")
	flags.StringArrayVar(&a.broker.URLs, "url", nil, "the broker's `URL`; repeat it for failover (or set "+urlVariable+")")
	flags.StringVar(&a.broker.Namespace, "namespace", "", "the `name` that keeps one system's events apart on a shared broker")
}

// openTransport returns a transport for the broker that the flags or the environment name. It does no I/O.
func (a *app) openTransport() (transport.Transport, error) {
	target := a.broker
	if len(target.URLs) == 0 {
		target.URLs = splitURLs(a.getenv(urlVariable))
	}
	if len(target.URLs) == 0 {
		return nil, errors.New("no broker: give --url or set " + urlVariable)
	}
	if err := refuseURL("--namespace", target.Namespace); err != nil {
		return nil, err
	}
	return a.newTransport(target)
}

// newBus returns a bus, and the transport that it owns. It does no I/O.
func (a *app) newBus(cfg eventbus.Config) (*eventbus.Bus, transport.Transport, error) {
	t, err := a.openTransport()
	if err != nil {
		return nil, nil, err
	}
	cfg.Service = "holdfast"
	bus, err := eventbus.New(t, cfg)
	return bus, t, err
}

// disconnect closes a bus or a transport whose work has been accounted for. A broker that does not answer the
// goodbye changes nothing about that work, so it is no error.
func disconnect(client interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = client.Close(ctx)
}

// splitURLs splits a list at white space. If a part is no URL, the space may be inside a password, so
// the text stays whole. So does a list with commas, which the transport splits.
func splitURLs(list string) []string {
	urls := strings.Fields(list)
	if slices.ContainsFunc(urls, func(s string) bool { return !isURL(s) || strings.HasSuffix(s, ",") }) {
		return []string{list}
	}
	return urls
}
