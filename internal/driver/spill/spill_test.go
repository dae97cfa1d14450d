package spill

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestItemsComeBackWholeAndTheirFilesGoWithThem(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	body := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, fileSize/2) }
	var store Store
	for range 2 { // an emptied store goes on working
		var items []*Item
		for i := range 3 {
			item, err := store.Put(body(i))
			check.OK(t, err)
			items = append(items, item)
		}
		names, err := os.ReadDir(dir)
		check.OK(t, err)
		check.Equal(t, "files with a name", len(names), 0)
		for i, item := range items {
			got, err := item.Take()
			check.OK(t, err)
			check.Equal(t, "it is the same", bytes.Equal(got, body(i)), true)
			_, err = item.file.Stat()
			check.Equal(t, "its file is closed", err != nil, i > 0) // the first two share one
		}
	}
}

func TestTheFileHoldsNoPlainText(t *testing.T) {
	const secret = "password=hunter2"
	item, err := new(Store).Put([]byte(secret))
	check.OK(t, err)
	defer item.Discard()
	stored := make([]byte, len(secret))
	_, err = item.file.ReadAt(stored, 0)
	check.OK(t, err)
	check.Equal(t, "the file has the secret", string(stored) == secret, false)
}

func TestAFailedPutLeavesTheDataAsItWas(t *testing.T) {
	var store Store
	first, err := store.Put([]byte("first"))
	check.OK(t, err)
	check.OK(t, first.file.Close()) // so that the next write fails
	data := []byte("second")
	_, err = store.Put(data)
	check.Is(t, err, os.ErrClosed)

	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	_, err = new(Store).Put(data)
	check.Is(t, err, os.ErrNotExist)
	check.Equal(t, "the data", string(data), "second")
}
