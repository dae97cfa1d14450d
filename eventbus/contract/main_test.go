package contract_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/contract"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

const variable = "HOLDFAST_CONTRACT"

func TestMain(m *testing.M) {
	os.Unsetenv(variable) // an update of the examples' contracts must not reach the samples
	goleak.VerifyTestMain(m)
}

// result is what Check told its test.
type result struct{ failure, log string }

func (*result) Helper()                             {}
func (r *result) Errorf(format string, args ...any) { r.failure += fmt.Sprintf(format, args...) }
func (r *result) Logf(format string, args ...any)   { r.log += fmt.Sprintf(format, args...) }

func run(t *testing.T, c contract.Contract, path, mode string) (r result) {
	t.Setenv(variable, mode)
	c.Check(&r, path)
	return r
}

// commit writes c's file as a user would, and returns its path.
func commit(t *testing.T, c contract.Contract) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "testdata", "asyncapi.json")
	check.Equal(t, "the failure of the first update", run(t, c, path, "update").failure, "")
	check.Equal(t, "the check of an unchanged contract", run(t, c, path, "exact"), result{})
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check.OK(t, err)
	return string(text)
}

// change is a contract before and after an edit.
type change struct {
	name          string
	before, after contract.Contract
	breaks        string // a part of the one finding that it fails with, or "" if it passes
}

func testChanges(t *testing.T, changes []change) {
	for _, c := range changes {
		t.Run(c.name, func(t *testing.T) {
			failure := run(t, c.after, commit(t, c.before), "").failure
			if c.breaks == "" {
				check.Equal(t, "the failure", failure, "")
				return
			}
			check.Contains(t, failure, c.breaks)
			check.Equal(t, "the number of findings in "+failure, strings.Count(failure, "\n- "), 1)
		})
	}
}

var shop = contract.New("shop", "1")

func topic[T any]() eventbus.Topic[T] { return eventbus.NewTopic[T]("order.placed") }

// of returns the contract of a service that publishes a T, and handles it too.
func of[T any]() contract.Contract { return with(topic[T]()) }

func with[T any](t eventbus.Topic[T]) contract.Contract {
	return shop.Publishes(t).Subscribes(eventbus.Subscription{}, t.Route(nil))
}

// next returns the topic that follows from with another type.
func next[T, Old any](from eventbus.Topic[Old]) eventbus.Topic[T] {
	return topic[T]().WithSchemaVersion(from.Schema().Version+1, eventbus.Upgrade(from, func(Old) (v T, _ error) { return v, nil }))
}

// custom is a codec whose form a contract cannot know. No test runs it.
type custom[T any] struct {
	eventbus.Codec[T]
	contentType string
}

func (c custom[T]) ContentType() string { return c.contentType }
