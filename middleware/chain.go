// Package middleware holds the links of a bus's two chains:
//
//	publish:  custom… → pack → watchers → logging → expiry → buffer → transport
//	handle:   watchers → logging → retry → expiry → recover → unpack → timeout → custom… → handler
//
// Package payload packs and unpacks. Each other link also works on a bare [transport.Publisher] or
// [transport.Handler]. None changes the message that it is given: it passes on a copy.
package middleware

import (
	"slices"

	"github.com/holdfast/holdfast/transport"
)

// Publish is a link of the publish chain.
type Publish func(next transport.Publisher) transport.Publisher

// Handle is a link of the handle chain.
type Handle func(next transport.Handler) transport.Handler

// ChainPublish wraps last in links. A message passes through them in the order given.
func ChainPublish(last transport.Publisher, links ...Publish) transport.Publisher {
	for _, link := range slices.Backward(links) {
		last = link(last)
	}
	return last
}

// ChainHandle wraps last in links. A message passes through them in the order given.
func ChainHandle(last transport.Handler, links ...Handle) transport.Handler {
	for _, link := range slices.Backward(links) {
		last = link(last)
	}
	return last
}
