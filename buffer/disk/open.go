package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/holdfast/holdfast/buffer"
)

// lockWait is how long to wait for a process that has the file, which may be just ending.
const lockWait = 500 * time.Millisecond

// Open opens the file at path, or makes it, readable by its owner only. Its directory must exist. Open
// reads every record once, and writes nothing to a file that fails the check.
func Open(path string) (*Store, error) {
	if path == "" {
		return nil, errors.New("the spool's path is empty; give the path of a file")
	}
	s := &Store{path: path}
	if err := s.guard(s.open); err != nil {
		if s.db != nil {
			_ = s.Close() // the first error is the one to tell
		}
		return nil, err
	}
	return s, nil
}

func (s *Store) open() (err error) {
	info, err := os.Stat(s.path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode().IsRegular() && info.Size() == 0:
		err = create(s.path)
	case err == nil && !info.Mode().IsRegular():
		err = fmt.Errorf("%w: it is not a regular file", ErrForeign)
	}
	if err != nil {
		return err
	}
	// Opening to write can write, so the first look is read-only.
	if s.db, err = openBolt(s.path, true); err != nil {
		return err
	}
	if err := errors.Join(s.db.View(checkFormat), s.db.Close()); err != nil {
		return err
	}
	if s.db, err = openBolt(s.path, false); err != nil {
		return err
	}
	return s.db.View(s.checkRecords)
}

func openBolt(path string, readOnly bool) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: lockWait, FreelistType: bbolt.FreelistMapType})
	_, fromSystem := errors.AsType[*fs.PathError](err)
	_, fromCall := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil, fromSystem, fromCall:
		return db, err
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%w by another process or bus; give each bus its own file", ErrInUse)
	case errors.Is(err, bolterrors.ErrInvalid):
		return nil, ErrForeign
	}
	return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
}

// create makes a new spool beside path and then moves it there, so that a crash or a full disk leaves no
// half-made one.
func create(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // replacing a link would put the spool on the wrong disk
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	if err := temp.Close(); err != nil {
		return err
	}
	db, err := openBolt(temp.Name(), false)
	if err != nil {
		return err
	}
	if err := errors.Join(db.Update(initialise), db.Close()); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		_ = os.Remove(path) // as mktemp leaves it
	}
	// Unlike a rename, a link never replaces the spool that another process has just made.
	if err := os.Link(temp.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func initialise(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucket(metaBucket)
	if err != nil {
		return err
	}
	_, err = tx.CreateBucket(eventsBucket)
	return errors.Join(err, meta.Put(versionKey, []byte(strconv.Itoa(formatVersion))))
}

func checkFormat(tx *bbolt.Tx) error {
	file, err := os.Open(tx.DB().Path())
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < tx.Size() {
		return fmt.Errorf("%w: it is cut short, at %d of %d bytes", ErrDamaged, info.Size(), tx.Size())
	}
	if err := checkPages(file, tx); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return ErrForeign
	}
	switch version, _ := strconv.Atoi(string(meta.Get(versionKey))); {
	case version > formatVersion:
		return fmt.Errorf("%w: its format is %d, and this version reads %d; upgrade Holdfast", ErrNewer, version, formatVersion)
	case version < 1 || tx.Bucket(eventsBucket) == nil:
		return fmt.Errorf("%w: its version or its events are missing", ErrDamaged)
	}
	return nil
}

func (s *Store) checkRecords(tx *bbolt.Tx) error {
	err := s.scan(tx, 0, func(r buffer.Record) bool {
		s.contents = buffer.Contents{Events: s.contents.Events + 1, Bytes: s.contents.Bytes + r.Message.Size(), LastSeq: r.Seq}
		return true
	})
	if err != nil {
		return err
	}
	return checkCount(tx, s.contents.Events)
}

func checkCount(tx *bbolt.Tx, found int) error {
	if want := tx.Bucket(eventsBucket).Sequence(); uint64(found) != want {
		return fmt.Errorf("%w: %d of its %d events can be found", ErrDamaged, found, want)
	}
	return nil
}
