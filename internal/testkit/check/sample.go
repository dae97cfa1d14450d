package check

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"
)

// Sample returns a committed sample of a stored format, and fails the test unless today is the same.
// See docs/reference/formats.md.
func Sample[T any](t testing.TB, name string, today T) (stored T) {
	t.Helper()
	written, err := json.MarshalIndent(today, "", "\t")
	OK(t, err)
	data, err := os.ReadFile("testdata/v1/" + name + ".json")
	OK(t, err)
	Equal(t, name, string(written)+"\n", string(data))
	OK(t, json.Unmarshal(data, &stored))
	return stored
}

// Same is [Equal] for values that == cannot compare.
func Same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
