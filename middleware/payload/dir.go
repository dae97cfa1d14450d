package payload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"

	"github.com/holdfast/holdfast/internal/core/packing"
)

const marker = packing.StoreMarker

// Dir is a [PrunableStore] with a file for each body. Services on several machines need it on a shared
// volume. A file operation cannot be cancelled, so a volume that hangs blocks its caller.
type Dir struct{ path string }

// OpenDir returns the store in a directory, which it creates if need be. Its files are for their owner and group.
func OpenDir(path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("payload: the path of the store's directory is empty; give a path")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o770)
	}
	if _, absent := os.Stat(filepath.Join(path, marker)); err == nil && absent != nil { // a reader may have no right to write
		err = os.WriteFile(filepath.Join(path, marker), nil, 0o660)
	}
	if err != nil {
		return nil, fmt.Errorf("payload: open the store: %w", err)
	}
	return &Dir{path}, nil
}

// within runs f on the directory, out of which no name or link can lead.
func (d *Dir) within(ctx context.Context, f func(*os.Root) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.path)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Stat(marker); err != nil {
		return fmt.Errorf("%s is not the store that was opened; its volume may not be mounted: %w", d.path, err)
	}
	return f(root)
}

// Put implements [Store].
func (d *Dir) Put(ctx context.Context, name string, body []byte) error {
	return d.within(ctx, func(root *os.Root) error {
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o660)
		if err != nil {
			return err
		}
		_, err = f.Write(body)
		if err = errors.Join(err, f.Sync(), f.Close(), syncEntries(root)); err != nil {
			_ = root.Remove(name) // otherwise Prune does it
		}
		return err
	})
}

func syncEntries(root *os.Root) error {
	if runtime.GOOS == "windows" { // it cannot sync a directory
		return nil
	}
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Get implements [Store].
func (d *Dir) Get(ctx context.Context, name string) (body io.ReadCloser, err error) {
	err = d.within(ctx, func(root *os.Root) error {
		f, err := root.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			return ErrMissing
		}
		if err == nil {
			body = f
		}
		return err
	})
	return body, err
}

// List implements [PrunableStore].
func (d *Dir) List(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var entries []fs.DirEntry
		if err := d.within(ctx, func(root *os.Root) (err error) { entries, err = fs.ReadDir(root.FS(), "."); return err }); err != nil {
			yield("", err)
			return
		}
		for _, e := range entries {
			if e.Type().IsRegular() && e.Name() != marker && !yield(e.Name(), nil) {
				return
			}
		}
	}
}

// Delete implements [PrunableStore].
func (d *Dir) Delete(ctx context.Context, name string) error {
	return d.within(ctx, func(root *os.Root) error {
		if err := root.Remove(name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
