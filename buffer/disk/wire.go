package disk

import (
	"github.com/google/wire"

	"github.com/holdfast/holdfast/buffer"
)

// Path is the path of the store's file, as a type that google/wire can tell from other strings.
type Path string

// ProviderSet gives google/wire a [buffer.Store], from a [Path].
var ProviderSet = wire.NewSet(Provide, wire.Bind(new(buffer.Store), new(*Store)))

// Provide is [Open] with a clean-up. A bus that was given the store has closed it already by then.
func Provide(path Path) (*Store, func(), error) {
	s, err := Open(string(path))
	if err != nil {
		return nil, nil, err
	}
	return s, func() { _ = s.Close() }, nil
}
