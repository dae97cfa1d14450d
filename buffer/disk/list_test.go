package disk_test

import (
	"bytes"
	"io/fs"
	"os"
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

// listed returns how many events List yields, which are in order, and the error that ends it.
func listed(t *testing.T, path string) (n int, err error) {
	for r, err := range disk.List(path) {
		if err != nil {
			return n, err
		}
		check.Equal(t, "the ID", r.Message.ID, strconv.Itoa(n))
		n++
	}
	return n, nil
}

func TestListYieldsEveryEventAndChangesNothing(t *testing.T) {
	const stored = 2500
	path := filled(t, stored)
	before := read(t, path)
	n, err := listed(t, path)
	check.OK(t, err)
	check.Equal(t, "the events listed", n, stored)
	check.Equal(t, "whether the file is as it was", bytes.Equal(read(t, path), before), true)

	for range disk.List(path) {
		break
	}
	store, err := disk.Open(path) // so an early end lets go of the file
	check.OK(t, err)
	_, err = listed(t, path)
	check.Is(t, err, disk.ErrInUse)
	check.OK(t, store.Close())
}

func TestListYieldsWhatComesBeforeDamage(t *testing.T) {
	path := filled(t, 100)
	body := bytes.Repeat([]byte{70}, 100)
	check.OK(t, os.WriteFile(path, bytes.ReplaceAll(read(t, path), body, make([]byte, len(body))), 0o600))
	n, err := listed(t, path)
	check.Is(t, err, disk.ErrDamaged)
	check.Equal(t, "the events listed", n, 70)
}

func TestListMakesNoSpool(t *testing.T) {
	path := newPath(t)
	_, err := listed(t, path)
	check.Is(t, err, fs.ErrNotExist)
	check.OK(t, os.WriteFile(path, nil, 0o600))
	_, err = listed(t, path)
	check.Is(t, err, disk.ErrForeign)
	check.Equal(t, "the file's size", len(read(t, path)), 0)
}
