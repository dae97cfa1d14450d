package rabbittest

import (
	"net"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	dialTimeout  = 30 * time.Second
	closeTimeout = time.Second
)

// Dial returns a plain client's connection, which is closed when the test ends.
func (n *Node) Dial(tb testing.TB) *amqp091.Connection {
	tb.Helper()
	conn, hangUp, err := dial(n.URL())
	check(tb, err)
	tb.Cleanup(hangUp)
	return conn
}

func dial(url string) (conn *amqp091.Connection, hangUp func(), err error) {
	var socket net.Conn
	conn, err = amqp091.DialConfig(url, amqp091.Config{
		Dial: func(network, addr string) (_ net.Conn, err error) {
			socket, err = amqp091.DefaultDial(dialTimeout)(network, addr)
			return socket, err
		},
	})
	if err != nil {
		if socket != nil {
			_ = socket.Close()
		}
		return nil, nil, err
	}
	return conn, func() {
		// Close hangs on a blocked connection until its socket is closed.
		timer := time.AfterFunc(closeTimeout, func() { _ = socket.Close() })
		defer timer.Stop()
		_ = conn.Close()
	}, nil
}
