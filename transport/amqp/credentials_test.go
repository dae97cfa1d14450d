package amqp_test

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// loggedBus is a bus whose log the test can read.
func (r *rig) loggedBus() (*eventbus.Bus, *check.Log) {
	r.Helper()
	log := &check.Log{}
	bus, closeIt, err := eventbus.Provide(r.open(), eventbus.Config{Logger: log.Logger()})
	r.must(err)
	r.Cleanup(closeIt)
	return bus, log
}

func (r *rig) awaitReason(bus *eventbus.Bus, words string) {
	r.Helper()
	r.eventually("health says "+words, func() bool { return strings.Contains(strings.Join(bus.Health().Reasons, "; "), words) })
}

func TestAChangedPassword(t *testing.T) {
	r := shared(t)
	user := r.cfg.Namespace
	r.node.Ctl(t, "add_user", user, "first-secret")
	r.node.Ctl(t, "set_permissions", user, ".*", ".*", ".*")
	r.cfg.URLs = []string{"amqp://" + user + ":first-secret@" + r.proxy.Addr()}
	fixed, log := r.loggedBus()
	r.send(fixed, "a")

	r.node.Ctl(t, "change_password", user, "second-secret")
	r.proxy.Cut()
	r.awaitReason(fixed, "the broker is down")
	r.proxy.Restore()
	r.awaitReason(fixed, "wrong user name or password")
	r.eventually("the log names the refusal", func() bool { return strings.Contains(log.String(), "wrong user name or password") })
}
