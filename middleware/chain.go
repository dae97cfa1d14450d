// Package middleware lets you wrap publishing and handling. Write a [Publish] or a [Handle] of your own, or
// use a ready-made one such as [Dedup] or [VersionGate], and add it to the bus's Config. A bus runs two
// chains, in which yours is "custom":
//
//	publish:  custom… → pack → watchers → logging → expiry → buffer → transport
//	handle:   watchers → logging → retry → expiry → recover → unpack → timeout → custom… → handler
//
// Package payload packs and unpacks. Every other middleware also works on a bare [transport.Publisher] or
// [transport.Handler]. None changes the message that it is given: it passes on a copy.
package middleware

import (
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// Publish is middleware that wraps publishing.
type Publish func(next transport.Publisher) transport.Publisher

// Handle is middleware that wraps a handler.
type Handle func(next transport.Handler) transport.Handler

// ChainPublish wraps last in the given middleware. A message passes through it in the order given.
func ChainPublish(last transport.Publisher, chain ...Publish) transport.Publisher {
	for _, wrap := range slices.Backward(chain) {
		last = wrap(last)
	}
	return last
}

// ChainHandle wraps last in the given middleware. A message passes through it in the order given.
func ChainHandle(last transport.Handler, chain ...Handle) transport.Handler {
	for _, wrap := range slices.Backward(chain) {
		last = wrap(last)
	}
	return last
}
