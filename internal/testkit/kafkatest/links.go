package kafkatest

import "github.com/holdfast/holdfast/internal/testkit/faultnet"

// Links is a way to a cluster: a proxy for each broker, by its node ID. Each broker advertises its
// proxy's address, so a fault reaches every connection.
type Links []*faultnet.Proxy

// Addrs returns each broker's host:port.
func (l Links) Addrs() (addrs []string) {
	for _, p := range l {
		addrs = append(addrs, p.Addr())
	}
	return addrs
}

// URLs returns each broker's kafka:// URL.
func (l Links) URLs() (urls []string) {
	for _, addr := range l.Addrs() {
		urls = append(urls, "kafka://"+addr)
	}
	return urls
}

// Over sends the new connections to every broker over w.
func (l Links) Over(w *faultnet.Wire) {
	for _, p := range l {
		p.Over(w)
	}
}

// Cut closes every connection and refuses new ones, until end is called.
func (l Links) Cut() (end func()) { return l.fault((*faultnet.Proxy).Cut) }

// Silence drops all bytes and closes nothing, until end is called.
func (l Links) Silence() (end func()) { return l.fault((*faultnet.Proxy).Silence) }

func (l Links) fault(begin func(*faultnet.Proxy)) (end func()) {
	for _, p := range l {
		begin(p)
	}
	return func() {
		for _, p := range l {
			p.Restore()
		}
	}
}
