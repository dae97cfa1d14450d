// Package preamble declares what the manual's fragments use without declaring it. It is compiled, and never run.
package preamble

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/google/wire"
	jackc "github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/docs/testdata/pb"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/outbox/pgx"
	"github.com/holdfast/holdfast/eventbus/protobuf"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/eventbus/saga/sagatest"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/middleware/otel"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/payload/s3"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/kafka"
	"github.com/holdfast/holdfast/transport/memory"
	"github.com/holdfast/holdfast/transport/nats"
	"github.com/holdfast/holdfast/transport/open"
	"github.com/holdfast/holdfast/transport/transporttest"
)

// The packages that only fragments use.
var _ = []any{
	errors.Join, fmt.Sprint, log.Fatal, slog.Default, os.Getenv, signal.Stop, syscall.SIGTERM, time.Now, wire.Build,
	buffer.Config{}, disk.Open, bustest.New, middleware.Recover, redact.Policy{}, pgx.NewListener,
	amqp.New, kafka.New, memory.New, nats.New, transporttest.Run,
	contract.New, protobuf.JSON[*pb.Order],
	payload.New, s3.Open, jackc.Connect, sagatest.Advance, console.New, service.Run, open.New,
}

// The reader's application.
type (
	User     struct{ ID, Name string }
	Post     struct{ ID string }
	Email    struct{}
	Reminder struct{}
	Cart     struct{}
	Quote    struct{}
	Order    struct {
		ID    string
		Cents int
	}
	Reservation struct{ Order string }
	State       struct{ Cents int }
	App         struct {
		Bus *eventbus.Bus
	}
	tenantKey struct{}
)

var (
	UserCreated                eventbus.Topic[User]
	PostCreated, PostDeleted   eventbus.Topic[Post]
	OrderPlaced, OrderPaid     eventbus.Topic[Order]
	ReserveStock, ReleaseStock eventbus.Topic[Reservation]
	Checkout                   saga.Saga[State]
	ReminderDue                eventbus.Topic[Reminder]

	requireLogin func(http.Handler) http.Handler

	post     Post
	order    Order
	cart     Cart
	reminder Reminder
	body     []byte
	id, url  string

	welcome                     func(context.Context, User) error
	send                        func(context.Context, Email) error
	index, unindex, add, update func(context.Context, Post) error
	charge                      func(context.Context, Order) error
	insertAll                   func(context.Context, []Order) error
	chargeIn                    func(context.Context, *sql.Tx, Order) error
	quote                       func(Cart) (Quote, error)
	record                      eventbus.Handler
	addTenant                   eventbus.PublishMiddleware

	posts interface {
		Version(ctx context.Context, id string) (int64, error)
	}
	server *http.Server
)

// What an earlier block has made.
var (
	ctx       context.Context
	err       error
	t         eventbus.Transport
	bus       *eventbus.Bus
	db        *sql.DB
	pool      *pgxpool.Pool
	tx        *sql.Tx
	box       *outbox.Outbox
	inbox     *outbox.Inbox
	lease     *leader.Lease
	store     *eventlog.SQLStore
	telemetry *otel.Telemetry
	packer    *payload.Packer
)

// A plain NATS client.
var (
	nc     *natsgo.Conn
	js     jetstream.JetStream
	handle natsgo.MsgHandler
)

// A third party's broker.
var startServer func(*testing.T) interface {
	Open() transport.Transport
	DeadLetters(group string) []transport.Dead
	Cut() func()
	Silence() func()
	Restart() func()
}
