package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/payload/s3"
)

const (
	payloadKeysVariable = "HOLDFAST_PAYLOAD_KEYS"
	storeVariable       = "HOLDFAST_PAYLOAD_STORE"

	// maxUnpacked is the most that a service can be set to pack.
	maxUnpacked = 1 << 30
)

var (
	errNoPayloadKeys = errors.New("no keys: give --payload-key-file or set " + payloadKeysVariable)
	errNoStore       = errors.New("no store: give --payload-store or set " + storeVariable)
)

// payloadFlags say where the keys and the store of packed events are.
type payloadFlags struct{ keyFile, store string }

func (f *payloadFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var((*nameFlag)(&f.keyFile), "payload-key-file", "the `file` of the keys that events are encrypted with (or set "+payloadKeysVariable+" to the keys)")
	f.addStoreFlag(cmd)
}

func (f *payloadFlags) addStoreFlag(cmd *cobra.Command) {
	cmd.Flags().Var((*nameFlag)(&f.store), "payload-store", "the `store` of large bodies: a directory, or an s3://bucket/prefix URL (or set "+storeVariable+")")
}

// payloadKeys takes no key from an argument, which the process list would show.
func (a *app) payloadKeys(f payloadFlags) (payload.Keys, error) {
	source := payloadKeysVariable
	text, set := a.lookupEnv(source)
	switch {
	case f.keyFile != "":
		content, err := readKeyFile(f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--payload-key-file takes the path of a file of keys: %w", err)
		}
		source, text = f.keyFile, string(content)
	case !set:
		return nil, errNoPayloadKeys
	case text == "": // as when a script failed to fetch them, which must not turn encryption off
		return nil, errors.New(payloadKeysVariable + " is set but empty; give it the keys, or unset it")
	}
	keys, err := payload.ParseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return keys, nil
}

func (a *app) storeName(f payloadFlags) string {
	return strings.TrimSpace(cmp.Or(f.store, a.getenv(storeVariable)))
}

// openStore makes no store. A directory that is not yet one may be where a volume should be mounted, and no reader would
// find a body there.
func (a *app) openStore(ctx context.Context, f payloadFlags) (payload.PrunableStore, error) {
	where := a.storeName(f)
	switch {
	case where == "":
		return nil, errNoStore
	case strings.HasPrefix(strings.ToLower(where), "s3:"):
		return s3.Open(ctx, where)
	case isURL(where):
		return nil, errors.New("the store must be the plain path of a directory, or like s3://bucket/prefix?endpoint=https://host:port")
	}
	info, err := os.Stat(where)
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is a file", where)
	}
	if err != nil {
		return nil, fmt.Errorf("the store is neither an s3:// URL nor a directory: %w", err)
	}
	if _, err := os.Stat(filepath.Join(where, packing.StoreMarker)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a store, since it has no file %s; check the path, and that its volume is mounted", where, packing.StoreMarker)
	}
	return payload.OpenDir(where)
}

// transferLimit is the flag that bounds each transfer to or from a store. A value of 0 is never.
type transferLimit struct {
	flag  string
	value time.Duration
}

func (l transferLimit) timeout() time.Duration { return cmp.Or(l.value, math.MaxInt64) }

// explain names the flag in the error of a transfer whose time has run out.
func (l transferLimit) explain(ctx context.Context, err error) error {
	if err != nil && l.value > 0 && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("not done within the %s of %v: %w", l.flag, l.value, err)
	}
	return err
}

// newUnpacker returns a Packer for reading. A mistake in a flag is an error. What is wrong with a variable, or is not given
// at all, stops only the events that need it, with a *lackError.
func (a *app) newUnpacker(ctx context.Context, f payloadFlags, limit transferLimit) (*payload.Packer, error) {
	cfg := payload.Config{MaxBytes: maxUnpacked, Timeout: limit.timeout()}
	var err error
	if cfg.Keys, err = a.payloadKeys(f); err != nil {
		if f.keyFile != "" {
			return nil, err
		}
		cfg.Keys = lacking{&lackError{err}}
	}
	switch store, err := a.openStore(ctx, f); {
	case err == nil:
		cfg.Store = &resting{Store: store, limit: limit}
	case f.store != "":
		return nil, err
	default:
		cfg.Store = lacking{&lackError{err}}
	}
	return payload.New(cfg)
}

// lackError says why there are no keys, or no store.
type lackError struct{ error }

// lacking takes the place of keys or a store that the command does not have.
type lacking struct{ err error }

func (l lacking) Current(context.Context, string) (string, []byte, error) { return "", nil, l.err }
func (l lacking) Find(context.Context, string) ([]byte, error)            { return nil, l.err }
func (l lacking) Put(context.Context, string, []byte) error               { return l.err }
func (l lacking) Get(context.Context, string) (io.ReadCloser, error)      { return nil, l.err }

// unpackProblem words an error of Unpack for the user of the command, who has no Config.
func unpackProblem(err error) string {
	if lack, ok := errors.AsType[*lackError](err); ok {
		return lack.Error()
	}
	return strings.TrimPrefix(err.Error(), "payload: ")
}

// storeRest is how long a store that has failed is left alone.
const storeRest = 30 * time.Second

// resting keeps a listing from waiting for a store that is down once for each event. It is for one goroutine.
type resting struct {
	payload.Store
	limit   transferLimit
	failure error
	until   time.Time
}

func (r *resting) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	if time.Now().Before(r.until) {
		return nil, r.failure
	}
	body, err := r.Store.Get(ctx, name)
	note := func(err error) error {
		if !errors.Is(err, payload.ErrMissing) {
			err = r.limit.explain(ctx, err)
			r.failure, r.until = &lackError{fmt.Errorf("the store has just failed: %w", err)}, time.Now().Add(storeRest)
		}
		return err
	}
	if err != nil {
		return nil, note(err)
	}
	return download{body, note}, nil
}

// download passes the error that breaks off a body through failed.
type download struct {
	io.ReadCloser
	failed func(error) error
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.failed(err)
	}
	return n, err
}
