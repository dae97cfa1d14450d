// Package replica is one replica of a user's service, which a test drives over net/rpc. It is built against
// both the release and the current code, so it may use only the released API and the release's dependencies.
package replica

import (
	"context"
	"errors"
	"io"
	"log"
	"net/rpc"
	"os"

	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
)

// Service is every replica's eventbus.Config.Service.
const Service = "shop"

// None is the argument or result of a call that has none.
type None = struct{}

// Replica has the calls that a test can make, one at a time. Open comes first.
type Replica struct {
	name      string
	ledger    *rpc.Client
	bus       *eventbus.Bus
	consumers []*eventbus.Consumer
	tables    *tables
}

// The test bounds each call, by killing the process.
var ctx = context.Background()

// Serve answers calls on the standard input and output. At the end of the input it shuts down cleanly, so
// it cannot outlive the test.
func Serve() {
	r := new(Replica)
	must(rpc.Register(r))
	rpc.ServeConn(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
	must(r.close())
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Config sets up a replica. All that it leaves out has its default.
type Config struct {
	Name     string // the cause of its handlers' failures
	Ledger   string // the address of the test's ledger
	Broker   Broker
	Spool    string // the path of a disk buffer, if it has one
	Database *Database
}

// Open makes the bus. It does not connect to the broker.
func (r *Replica) Open(c Config, _ *None) (err error) {
	r.name = c.Name
	if r.ledger, err = rpc.DialHTTP("tcp", c.Ledger); err != nil {
		return err
	}
	t, err := c.Broker.Open()
	if err != nil {
		return err
	}
	cfg := eventbus.Config{Service: Service}
	if c.Spool != "" {
		if cfg.Buffer.Store, err = disk.Open(c.Spool); err != nil {
			return err
		}
	}
	if c.Database != nil {
		if r.tables, err = c.Database.open(); err != nil {
			return err
		}
		cfg.Watchers = []eventbus.Watcher{r.tables.log}
	}
	r.bus, err = eventbus.New(t, cfg)
	return err
}

func (r *Replica) close() error {
	switch {
	case r.bus == nil:
		return nil
	case r.tables == nil:
		return r.bus.Close(ctx)
	}
	r.tables.resign()
	return errors.Join(r.bus.Close(ctx), r.tables.log.Close(ctx), r.tables.db.Close())
}

// Publish returns once the broker has confirmed the events.
func (r *Replica) Publish(msgs []*eventbus.Message, _ *None) error {
	return r.bus.Publish(eventbus.Confirmed(ctx), msgs...)
}

// Hold returns once the events are confirmed or held.
func (r *Replica) Hold(msgs []*eventbus.Message, _ *None) error { return r.bus.Publish(ctx, msgs...) }

// Health is the part of eventbus.Health that says whether all is well.
type Health struct {
	Condition eventbus.Condition
	Reasons   []string
}

// Health tells how the bus is.
func (r *Replica) Health(_ None, health *Health) error {
	h := r.bus.Health()
	*health = Health{h.Condition, h.Reasons}
	return nil
}
