package amqp_test

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/rabbittest"
	"github.com/holdfast/holdfast/transport"
)

func TestDeadLettersAreListedAndReplayedOnTwoConnections(t *testing.T) {
	r := shared(t)
	user := r.cfg.Namespace
	r.node.AddUser(t, user, "secret", rabbittest.AllRights)
	r.node.Ctl(t, "set_user_limits", user, `{"max-connections": 2}`)
	r.cfg.URLs = []string{strings.Replace(r.cfg.URLs[0], r.node.User()+":"+r.node.Password(), user+":secret", 1)}
	tr := r.open()
	c := r.join(tr)
	for _, body := range []string{"a", "b", "c"} {
		r.send(tr, body)
		r.settle(r.expect(c, body), transport.DeadLetter)
	}
	for _, fate := range []transport.Fate{transport.Keep, transport.Keep, transport.Replay} {
		seen := ""
		r.must(tr.Capabilities().Admin.Sweep(r.ctx(), transport.Sweep{Group: "g", Decide: func(d transport.Dead) (transport.Fate, bool) {
			seen += string(d.Message.Body)
			return fate, true
		}}))
		check.Equal(t, "the dead letters", seen, "abc")
	}
	r.expect(c, "a")
}
