package kafkatest

import (
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestEachSetOfLinksHasAddressesOfItsOwn(t *testing.T) {
	c := Start(t, Options{Secure: true})
	first, second := c.Links(t), c.Links(t)
	check.Equal(t, "the addresses differ", first.Addrs()[0] != second.Addrs()[0], true)
	check.Equal(t, "the controller", c.Controller(t), c.Nodes[0])
	check.Equal(t, "the coordinator", c.Coordinator(t, "g"), c.Nodes[0])
	c.Crash(t)()
	c.AwaitInSync(t)
}
