//go:build unix

package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

var groups = []string{"stock", "payments", "shipping", "saga.checkout"}

// audit waits until every event has been sent and every consequence drawn, and checks the books.
func (r *trial) audit() {
	// Each of these events must be applied once: a request by a service's inbox, and an answer by the saga's history.
	const unapplied = `SELECT
		(SELECT count(*) FROM holdfast_outbox WHERE topic NOT LIKE 'saga.%') - (SELECT count(*) FROM holdfast_inbox) -
		(SELECT count(*) FROM holdfast_saga_history WHERE outcome = 'applied' AND step NOT LIKE 'timer %') + `
	r.await("every event to be applied", func() (int, bool) {
		n := r.number(fmt.Sprint(unapplied, r.payments.Load()))
		return n, n == 0
	})
	const shipped = `(SELECT order_id FROM shop_outcomes WHERE outcome = 'shipped')`
	for _, c := range []struct {
		what, query string
		want        int
	}{
		{"ends", `SELECT count(*) FROM shop_outcomes`, *checkouts},
		{"orders that ended", `SELECT count(DISTINCT order_id) FROM shop_outcomes`, *checkouts},
		{"finished instances", `SELECT count(*) FROM holdfast_saga WHERE status = 'finished'`, *checkouts},
		{"timers and kept events that are left", `SELECT count(*) FROM holdfast_outbox_delayed`, 0},
		{"all money", `SELECT (SELECT sum(balance) FROM shop_accounts) + (SELECT sum(amount) FROM shop_till)`, customers * balance},
		{"orders charged wrongly", `SELECT count(*) FROM shop_orders o JOIN shop_outcomes e ON e.order_id = o.id
			LEFT JOIN (SELECT order_id, sum(amount) AS paid FROM shop_till GROUP BY order_id) t ON t.order_id = o.id
			WHERE coalesce(t.paid, 0) <> CASE WHEN e.outcome = 'shipped' THEN o.total ELSE 0 END`, 0},
		{"payments that were handled", `SELECT count(*) FROM shop_till WHERE amount >= 0`, int(r.payments.Load())},
		{"items that do not add up", fmt.Sprint(`SELECT count(*) FROM shop_stock s WHERE available < 0 OR
			available + (SELECT coalesce(sum(quantity), 0) FROM shop_parcels p WHERE p.item = s.item) <> `, r.stock), 0},
		{"parcels of orders that were not shipped", `SELECT count(*) FROM shop_parcels WHERE order_id NOT IN ` + shipped, 0},
		{"parcels less shipped orders", `SELECT (SELECT count(*) FROM shop_parcels) - (SELECT count(*) FROM ` + shipped + ` s)`, 0},
	} {
		got, err := r.shop.DB.Number(r.t.Context(), c.query)
		check.OK(r.t, err)
		check.Equal(r.t, c.what, got, c.want)
	}
	check.List(r.t, "dead letters", r.dead())
}

func (r *trial) dead() (causes []string) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for _, group := range groups {
		for d, err := range r.shop.Bus.Group(group).Dead(ctx, eventbus.DeadFilter{Limit: 5}) {
			check.OK(r.t, err)
			causes = append(causes, group+": "+d.Cause)
		}
	}
	return causes
}

// ends says how the checkouts went.
func (r *trial) ends() string {
	var parts []string
	for _, end := range []string{"shipped", "out of stock", "declined", "not paid in time"} {
		parts = append(parts, fmt.Sprint(r.number(`SELECT count(*) FROM shop_outcomes WHERE outcome = '`+end+`'`), " ", end))
	}
	return fmt.Sprintf("%s; %d refunds, and %d checkouts with an event before the start", strings.Join(parts, ", "),
		r.number(`SELECT count(*) FROM shop_till WHERE amount < 0`),
		r.number(`SELECT count(*) FROM holdfast_saga_history WHERE step = 'order.placed' AND entry > 1`))
}
