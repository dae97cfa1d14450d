package rabbittest

import (
	"errors"
	"net"
	"os/exec"
	"path/filepath"

	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/sandbox"
	"github.com/holdfast/holdfast/internal/testkit/testcert"
)

func newNode(scripts string, opts Options) (*Node, error) {
	box, err := sandbox.New("rabbitmq")
	if err != nil {
		return nil, err
	}
	n := &Node{scripts: scripts, box: box}
	if err := n.setUp(opts); err != nil {
		return nil, errors.Join(err, n.stop())
	}
	return n, nil
}

func (n *Node) setUp(opts Options) (err error) {
	if err := reserve(&n.ports.amqp, &n.ports.tls, &n.ports.dist, &n.ports.epmd); err != nil {
		return err
	}
	if n.certs, err = testcert.New(n.box.Dir(), user); err != nil {
		return err
	}
	if err := n.writeConfig(opts); err != nil {
		return err
	}
	if err := n.startEPMD(); err != nil {
		return err
	}
	n.version, err = n.boot()
	return err
}

func reserve(ports ...*int) (err error) {
	for _, port := range ports {
		if *port, err = faultnet.FreePort(); err != nil {
			return err
		}
	}
	return nil
}

// startEPMD gives the node a port mapper of its own. The one that Erlang would
// start is a daemon, shared by the machine and left running.
func (n *Node) startEPMD() error {
	cmd := exec.Command("epmd")
	cmd.Env = n.environ()
	epmd, err := n.box.Start(cmd, "epmd.log")
	if err != nil {
		return err
	}
	return epmd.Await(func() error { return listening(loopback(n.ports.epmd)) })
}

// boot starts the broker and returns its version once its listeners are up.
func (n *Node) boot() (version string, err error) {
	cmd := exec.Command(filepath.Join(n.scripts, "rabbitmq-server"))
	cmd.Env = n.environ()
	broker, err := n.box.Start(cmd, filepath.Join(n.subdir, "rabbitmq.log"))
	if err != nil {
		return "", err
	}
	n.broker.Store(broker)
	err = broker.Await(func() error {
		conn, hangUp, err := dial(n.URL())
		if err != nil {
			return err
		}
		defer hangUp()
		version, _ = conn.Properties["version"].(string)
		if n.ports.http != 0 {
			if err := listening(loopback(n.ports.http)); err != nil {
				return err
			}
		}
		return listening(n.TLSAddr())
	})
	return version, err
}

func (n *Node) kill() {
	if broker := n.broker.Swap(nil); broker != nil {
		broker.Kill()
	}
}

func (n *Node) stop() error {
	n.kill()
	return n.box.Close()
}

func listening(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, dialTimeout)
	if err != nil {
		return err
	}
	return conn.Close()
}
