package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/middleware/payload"
)

// maxFile is the largest body that a service unpacks by default.
const maxFile = 256 << 20

// packFlags say what publish does to its bodies.
type packFlags struct {
	payloadFlags
	compression string
	encrypt     bool
	storeAbove  int
}

func (f *packFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.payloadFlags.addFlags(cmd)
	flags.Var((*nameFlag)(&f.compression), "compress", "compress bodies over 1 KiB in this `format`: zstd or gzip")
	flags.BoolVar(&f.encrypt, "encrypt", false, "fail if there are no keys; with keys it encrypts anyway, unless this is --encrypt=false")
	flags.Var((*limitFlag)(&f.storeAbove), "store-above", "put bodies of more than this many `bytes` in the store, and not those over 256 KiB")
}

// newPacker returns nil if there is nothing to do to a body.
func (a *app) newPacker(cmd *cobra.Command, f packFlags, headers map[string]string, timeout time.Duration) (eventbus.Packer, error) {
	limit := transferLimit{"--timeout", timeout}
	cfg := payload.Config{
		Compression: payload.Compression(strings.ToLower(strings.TrimSpace(f.compression))),
		StoreAbove:  f.storeAbove, MaxBytes: maxFile, Timeout: limit.timeout(),
	}
	given := cmd.Flags().Changed
	switch {
	case cfg.Compression != "" && cfg.Compression != payload.Zstd && cfg.Compression != payload.Gzip:
		return nil, fmt.Errorf("--compress is %q; it must be zstd or gzip", f.compression)
	case given("store-above") && f.storeAbove == 0:
		return nil, errors.New("--store-above is 0; it must be 1 or more")
	}
	if f.encrypt || !given("encrypt") {
		keys, err := a.payloadKeys(f.payloadFlags)
		if err != nil && (f.encrypt || !errors.Is(err, errNoPayloadKeys)) {
			return nil, err
		}
		cfg.Keys = keys
	}
	if cfg.Keys != nil && headers[packing.StepsHeader] != "" {
		return nil, fmt.Errorf("the header %s says that a body is packed already, so it would not be encrypted; publish the plain body without it", packing.StepsHeader)
	}
	switch store, err := a.openStore(cmd.Context(), f.payloadFlags); {
	case err == nil:
		cfg.Store = uploads{store, limit}
	case given("store-above") || !errors.Is(err, errNoStore):
		return nil, err
	}
	if cfg.Compression == "" && cfg.Keys == nil && cfg.Store == nil {
		return nil, nil
	}
	return payload.New(cfg)
}

// uploads is a store whose errors name the limit that has ended an upload.
type uploads struct {
	payload.Store
	limit transferLimit
}

func (u uploads) Put(ctx context.Context, name string, body []byte) error {
	return u.limit.explain(ctx, u.Store.Put(ctx, name, body))
}

// setSchemaVersion writes no header for version 1, as a typed topic does not.
func setSchemaVersion(headers map[string]string, text string) error {
	if text == "" {
		return nil
	}
	version, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil || version < 1 {
		return fmt.Errorf("--schema-version is %q; it must be a whole number from 1 to %d", text, math.MaxInt32)
	}
	if _, twice := headers[packing.VersionHeader]; twice {
		return fmt.Errorf("--schema-version sets the header %s, so that cannot be given too", packing.VersionHeader)
	}
	if version > 1 {
		headers[packing.VersionHeader] = strconv.FormatInt(version, 10)
	}
	return nil
}

// source is where publish gets its bodies. It is like readLines.
type source func(context.Context) <-chan line

func linesOf(r io.Reader) source {
	return func(ctx context.Context) <-chan line { return readLines(ctx, r) }
}

// wholeOf has all of r as its one body, byte for byte. A read cannot be cancelled, so its goroutine runs until r returns.
func wholeOf(r io.Reader) source {
	return func(context.Context) <-chan line {
		whole := make(chan line, 1)
		go func() {
			defer close(whole)
			body, err := io.ReadAll(io.LimitReader(r, maxFile+1))
			switch {
			case len(body) > maxFile:
				err = fmt.Errorf("--file is over the limit of %d MiB", maxFile>>20)
			case err == nil && len(body) == 0: // as when the command before a pipe has failed
				err = errors.New("--file is empty")
			}
			whole <- line{number: 1, body: body, err: err}
		}()
		return whole
	}
}

// valuesOf has each JSON value of r as a body. If there is none it fails with ifNone, unless that is nil.
func valuesOf(r io.Reader, ifNone error) source {
	return func(ctx context.Context) <-chan line {
		return feed(ctx, func(yield func(line) bool) {
			none := true
			for l := range splitValues(r) {
				if none = false; !yield(l) {
					return
				}
			}
			if none && ifNone != nil {
				yield(line{number: 1, err: ifNone})
			}
		})
	}
}

// openSource returns the lines of standard input, the whole of a file if there is one, or the JSON values of either. The
// caller calls done.
func (a *app) openSource(file string, asJSON bool) (s source, done func(), err error) {
	input, done := a.stdin, func() {}
	if file != "" && file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return nil, nil, fmt.Errorf("--file: %w", err)
		}
		input, done = f, func() { _ = f.Close() }
	}
	switch {
	case asJSON && file != "":
		return valuesOf(input, errors.New("--file has no JSON value")), done, nil
	case asJSON:
		return valuesOf(input, nil), done, nil
	case file != "":
		return wholeOf(input), done, nil
	}
	return func(ctx context.Context) <-chan line { return feed(ctx, warnOfCutJSON(splitLines(input), a.console)) }, done, nil
}
