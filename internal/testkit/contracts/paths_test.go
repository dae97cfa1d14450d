package contracts

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/field"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

func TestEachKindOfEventCrossesEveryPath(t *testing.T) {
	onEachInTurn(t, brokers, func(r *rig) { r.crossEveryPath(append(kinds(), hugeKind())) })
}

func TestSmallEventsCrossEveryPathOverASlowLink(t *testing.T) {
	onEach(t, field.Far, brokers, func(r *rig) { r.crossEveryPath(kinds()) })
}

// crossEveryPath sends each kind once through the outbox and once through the disk buffer. Both are written before the
// key is rotated, and are sent after. Each is then retried, dead-lettered and replayed, but for one of the two of 100 MB.
func (r *rig) crossEveryPath(kinds []kind) {
	handled := ledger{spared: names{hugeTopic, hugeTopic + " by disk buffer"}}
	var inBroker check.Record[*eventbus.Message]
	var routes, rawRoutes []eventbus.Route
	for _, k := range kinds {
		routes = append(routes, k.route(r, handled.handle))
		rawRoutes = append(rawRoutes, eventbus.Route{Topic: k.topic, Handler: func(_ context.Context, m *eventbus.Message) error {
			inBroker.Add(m.Clone())
			return nil
		}})
	}
	reader := r.bus(eventbus.Config{Payload: r.packer(newKey, oldKey)})
	r.subscribe(reader, eventbus.Subscription{Group: group, Retry: oneRetry}, routes...)
	bystander := r.bus(eventbus.Config{})
	r.subscribe(bystander, eventbus.Subscription{Group: "audit"}, rawRoutes...)

	events := slices.Concat(r.sendByOutbox(kinds), r.sendByDiskBuffer(kinds))
	letters := handled.seeThrough(r, bystander.Group(group), events)

	for _, e := range events {
		check.Eventually(r, fmt.Sprintf("the bystander to get %q", e), func() bool {
			return slices.ContainsFunc(inBroker.All(), func(m *eventbus.Message) bool { return namesOf(m) == e })
		})
	}
	var dead []*eventbus.Message
	var causes string
	for _, d := range letters {
		dead, causes = append(dead, d.Message), causes+d.Cause+"\n"
		check.Contains(r, d.Cause, "cannot take")
	}
	r.checkPacked("the broker", kinds, inBroker.All())
	r.checkPacked("the dead letters", kinds, dead)
	r.checkHidden("the causes", causes)
	r.checkStore()
	check.OK(r, reader.Close(r.ctx))
	r.checkHidden("the log", r.log.String())
}

// publish publishes one event of each kind.
func (r *rig) publish(p eventbus.Publisher, path string, kinds []kind) (events []names) {
	r.Helper()
	for _, k := range kinds {
		m, err := k.message()
		check.OK(r, err)
		m.ID = k.topic + " by " + path
		check.OK(r, p.Publish(r.ctx, m))
		events = append(events, namesOf(m))
	}
	return events
}

func (r *rig) sendByOutbox(kinds []kind) []names {
	db := sqltest.SQLite(r.T)
	open := func(p eventbus.Packer) *outbox.Outbox {
		box, err := outbox.New(db.DB, outbox.Config{Dialect: db.Dialect, Payload: p})
		check.OK(r, err)
		check.OK(r, box.Migrate(r.ctx))
		return box
	}
	box, tx := open(r.packer(oldKey)), db.Tx(r.T)
	events := r.publish(box.In(tx), "outbox", kinds)
	check.OK(r, tx.Commit())
	var rows []byte
	check.OK(r, db.QueryRowContext(r.ctx, "SELECT unhex(group_concat(hex(record), '')) FROM holdfast_outbox").Scan(&rows))
	r.checkHidden("the outbox", string(rows))

	bus := r.bus(eventbus.Config{Payload: r.packer(newKey, oldKey)})
	relay, err := outbox.NewRelay(open(inside.Of(bus).Payload), bus, outbox.RelayConfig{Logger: r.log.Logger()})
	check.OK(r, err)
	lease, err := leader.New(db.DB, leader.Config{Dialect: db.Dialect, Name: "relay", Logger: r.log.Logger()})
	check.OK(r, err)
	check.OK(r, lease.Migrate(r.ctx))
	_, stop, err := leader.Start(r.ctx, lease, []leader.Job{relay.Run})
	check.OK(r, err)
	defer stop()
	check.Eventually(r, "the relay to send every row", func() bool { return db.Count(r.T, "holdfast_outbox WHERE done_at IS NULL") == 0 })
	return events
}

// sendByDiskBuffer publishes during an outage, and restarts the bus before it ends.
func (r *rig) sendByDiskBuffer(kinds []kind) []names {
	path, link := filepath.Join(r.TempDir(), "spool"), r.link()
	start := func(p eventbus.Packer) *eventbus.Bus {
		spool, err := disk.Open(path)
		check.OK(r, err)
		return r.busVia(link, eventbus.Config{Payload: p, Buffer: buffer.Config{Store: spool}})
	}
	bus := start(r.packer(oldKey))
	check.OK(r, bus.Connect(r.ctx))
	endOutage := link.cut()
	check.Eventually(r, "the bus to notice the outage", func() bool { return bus.Health().Broker != transport.Connected })
	events := r.publish(bus, "disk buffer", kinds)
	check.OK(r, bus.Close(r.ctx))
	spool, err := os.ReadFile(path)
	check.OK(r, err)
	r.checkHidden("the spool", string(spool))

	bus = start(r.packer(newKey, oldKey))
	check.Equal(r, "the events that are held after the restart", bus.Stats().Held, int64(len(kinds)))
	endOutage()
	check.OK(r, bus.Flush(r.ctx))
	return events
}

// checkPacked checks that events were packed once, as their kinds are.
func (r *rig) checkPacked(where string, kinds []kind, msgs []*eventbus.Message) {
	r.Helper()
	var all strings.Builder
	for _, m := range msgs {
		k := kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.topic == m.Topic })]
		check.Equal(r, fmt.Sprintf("the steps of %q in %s", m.ID, where), m.Headers[packing.StepsHeader], k.steps)
		fmt.Fprintf(&all, "%s %+v\n", m.Body, m)
	}
	r.checkHidden(where, all.String())
}
