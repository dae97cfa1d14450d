package disk_test

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func FuzzADamagedSpoolIsRefusedUntouchedOrReadWhole(f *testing.F) {
	const pageSize = 4096 // the sample's
	whole := sampleBytes(f)
	for page := range uint8(12) {
		f.Add(page, uint16(10), []byte{0xff, 0xff}) // the count of elements
		f.Add(page, uint16(24), []byte{0, 0, 0, 0x7f})
	}
	f.Fuzz(func(t *testing.T, page uint8, offset uint16, patch []byte) {
		data, path := bytes.Clone(whole), newPath(t)
		at := int(page) % (len(data) / pageSize) * pageSize
		copy(data[at : at+pageSize][offset%pageSize:], patch)
		check.OK(t, os.WriteFile(path, data, 0o600))
		store, err := disk.Open(path)
		if err != nil {
			if !errors.Is(err, disk.ErrDamaged) && !errors.Is(err, disk.ErrForeign) && !errors.Is(err, disk.ErrNewer) {
				t.Errorf("the error names no cause: %v", err)
			}
			after, err := os.ReadFile(path)
			check.OK(t, err)
			check.Equal(t, "the file is as it was", bytes.Equal(after, data), true)
			return
		}
		defer func() { check.OK(t, store.Close()) }()
		// With its newest first page destroyed, bbolt goes back one commit, when the sample also had records 1 and 2.
		got, err := store.Read(2, 100, 1<<20)
		check.OK(t, err)
		check.Equal(t, "the records are those stored", reflect.DeepEqual(got, sampleRecords()), true)
	})
}
