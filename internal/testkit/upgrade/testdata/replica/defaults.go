package replica

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/memory"
	"github.com/holdfast/holdfast/transport/nats"
)

// Defaults are settings by name, such as "buffer.Config.Size".
type Defaults map[string]string

// Defaults makes each part of Holdfast with as few settings as it takes, and reports those that it filled in.
// It keeps a spool in dir, and connects to nothing.
//
// No API gives them, so it looks for the copy of its Config that each part keeps.
func (r *Replica) Defaults(dir string, result *Defaults) error {
	d := Defaults{}
	*result = d

	broker := made(memory.New(memory.Config{}))
	d.addTransport(broker, memory.Config{})
	d.addTransport(made(amqp.New(amqp.Config{URLs: []string{"amqp://127.0.0.1"}})), amqp.Config{})
	d.addTransport(made(nats.New(nats.Config{URLs: []string{"nats://127.0.0.1"}})), nats.Config{})
	d.addTransport(made(kafka.New(kafka.Config{URLs: []string{"kafka://127.0.0.1"}})), kafka.Config{})

	bus := made(eventbus.New(broker, eventbus.Config{Service: Service}))
	d.add("", bus, eventbus.Config{})
	consumer := made(bus.Subscribe(ctx, eventbus.Subscription{Topics: []string{"topic"}}, r.handle))
	d.add("", consumer, eventbus.Subscription{})
	d["eventbus.RetryPolicy"] = fmt.Sprint(eventbus.RetryPolicy{}.Waits())
	d.add("", made(buffer.New(broker, buffer.Config{})), buffer.Config{})
	spool := made(disk.Open(filepath.Join(dir, "spool")))
	d.add("with a store, ", made(buffer.New(broker, buffer.Config{Store: spool})), buffer.Config{})
	d.add("", made(middleware.NewDedup(middleware.DedupConfig{})), middleware.DedupConfig{})
	gate := made(middleware.NewVersionGate(middleware.VersionGateConfig{Store: &middleware.MemoryVersions{}}))
	d.add("", gate, middleware.VersionGateConfig{})

	db := made(sql.Open("sqlite", ":memory:"))
	box := made(outbox.New(db, outbox.Config{Dialect: outbox.SQLite}))
	d.add("", box, outbox.Config{})
	d.add("", made(outbox.NewRelay(box, bus, outbox.RelayConfig{})), outbox.RelayConfig{})
	d.add("", made(outbox.NewInbox(db, outbox.InboxConfig{Dialect: outbox.SQLite})), outbox.InboxConfig{})
	d.add("", made(leader.New(db, leader.Config{Dialect: leader.SQLite, Name: "name", Holder: "holder"})), leader.Config{})
	store := made(eventlog.NewSQLStore(db, eventlog.SQLConfig{Dialect: eventlog.SQLite}))
	d.add("", made(eventlog.New(store, eventlog.Config{})), eventlog.Config{})
	return nil
}

func made[T any](part T, err error) T {
	must(err)
	return part
}

func (d Defaults) addTransport(t transport.Transport, config any) {
	d.add("", t, config)
	d.addFields(reflect.TypeOf(t).Elem().String()+".Capabilities", reflect.ValueOf(t.Capabilities()))
}

// add notes the fields of the nearest value in part that has config's type.
func (d Defaults) add(prefix string, part, config any) {
	want, seen := reflect.TypeOf(config), map[uintptr]bool{}
	for queue := []reflect.Value{reflect.ValueOf(part)}; len(queue) > 0; queue = queue[1:] {
		switch v := queue[0]; {
		case v.Type() == want:
			d.addFields(prefix+want.String(), v)
			return
		case v.Kind() == reflect.Pointer && !v.IsNil() && !seen[v.Pointer()]:
			seen[v.Pointer()] = true
			queue = append(queue, v.Elem())
		case v.Kind() == reflect.Struct:
			for _, field := range v.Fields() {
				queue = append(queue, field)
			}
		}
	}
	must(fmt.Errorf("%T keeps no %v", part, want))
}

// addFields notes a struct's numbers, texts and switches. An unset number or text is left out: its default is elsewhere.
func (d Defaults) addFields(name string, config reflect.Value) {
	for field, v := range config.Fields() {
		v = reflect.Indirect(v)
		isScalar := v.CanInt() || v.CanUint() || v.CanFloat() || v.Kind() == reflect.String
		if v.Kind() == reflect.Bool || isScalar && !v.IsZero() {
			d[name+"."+field.Name] = fmt.Sprint(v)
		}
	}
}
