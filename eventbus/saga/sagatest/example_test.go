package sagatest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/eventbus/saga/sagatest"
)

// A test moves the clock, so a timer of a day fires at once.
func ExampleRun_Advance() {
	t := exampleT{} // in a test, its *testing.T

	type Booking struct{ Seat string }
	seat := func(b Booking) string { return b.Seat }
	reserved, freed := eventbus.NewTopic[Booking]("seat.reserved"), eventbus.NewTopic[Booking]("seat.freed")
	reservation := saga.New("reservation",
		saga.Start(reserved, seat, func(_ context.Context, c *saga.Instance[Booking], b Booking) error {
			c.State = b
			c.After("unpaid", 24*time.Hour)
			return nil
		}),
		saga.Timer("unpaid", func(ctx context.Context, c *saga.Instance[Booking]) error {
			c.Finish("lapsed")
			return freed.Publish(ctx, c, c.State)
		}),
	)

	run := sagatest.New(t, reservation, sagatest.Config{})
	run.Send(sagatest.Event(reserved, Booking{Seat: "12A"}))
	run.Advance(23 * time.Hour)
	fmt.Println("freed after 23 hours:", sagatest.Published(run, freed))
	run.Advance(2 * time.Hour)
	fmt.Println("freed after 25 hours:", sagatest.Published(run, freed))
	// Output:
	// freed after 23 hours: []
	// freed after 25 hours: [{12A}]
}

// EveryOrder checks that an order is shipped exactly once, in whatever order its events arrive and whichever come twice.
func ExampleEveryOrder() {
	t := exampleT{} // in a test, its *testing.T

	type State struct{ Paid, Packed bool }
	id := func(order string) string { return order }
	paid, packed := eventbus.NewTopic[string]("order.paid"), eventbus.NewTopic[string]("order.packed")
	shipped := eventbus.NewTopic[string]("order.shipped")
	shipIfReady := func(ctx context.Context, c *saga.Instance[State], order string) error {
		if !c.State.Paid || !c.State.Packed {
			return nil
		}
		c.Finish("shipped")
		return shipped.Publish(ctx, c, order)
	}
	shipping := saga.New("shipping",
		saga.Start(paid, id, func(ctx context.Context, c *saga.Instance[State], order string) error {
			c.State.Paid = true
			return shipIfReady(ctx, c, order)
		}),
		saga.On(packed, id, func(ctx context.Context, c *saga.Instance[State], order string) error {
			c.State.Packed = true
			return shipIfReady(ctx, c, order)
		}),
	)

	runs := 0
	inputs := []sagatest.Input{sagatest.Event(paid, "order-7"), sagatest.Event(packed, "order-7")}
	sagatest.EveryOrder(t, shipping, sagatest.Config{}, inputs, func(run *sagatest.Run[State]) error {
		runs++
		if n := len(sagatest.Published(run, shipped)); n != 1 {
			return fmt.Errorf("shipped %d times", n)
		}
		return nil
	})
	fmt.Println("shipped once in each of", runs, "runs")
	// Output: shipped once in each of 14 runs
}

// exampleT stands in for a *testing.T, which an example does not have.
type exampleT struct{}

func (exampleT) Helper()                           {}
func (exampleT) Cleanup(func())                    {}
func (exampleT) Context() context.Context          { return context.Background() }
func (exampleT) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (exampleT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
