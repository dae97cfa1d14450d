package kafka

import "github.com/holdfast/holdfast/transport"

// DecodedBytes returns the size of the records that a consumer has decoded, or given out, and not let go.
func DecodedBytes(c transport.Consumer) int {
	b := c.(*consumer).budget
	return int(b.held[queued].Load() + b.held[unsettled].Load())
}
