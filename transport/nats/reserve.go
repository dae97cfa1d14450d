package nats

import (
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// shareOf picks a max_bytes for a new stream of an account that requires one. The server reserves it at once, so
// room is left for other namespaces and applications.
func (s *session) shareOf(ctx context.Context, want jetstream.StreamConfig) (int64, error) {
	account, err := ask(ctx, s, "INFO", s.js.AccountInfo)
	if err != nil {
		return 0, fmt.Errorf("the account has max_bytes_required, and its limits cannot be read: %w", err)
	}
	parts, size := int64(16), int64(64<<20)
	switch want.Name {
	case s.t.names.events():
		parts, size = 4, 1<<30
	case s.t.names.dead(), s.t.names.later():
		parts, size = 8, 256<<20
	}
	replicas := int64(max(want.Replicas, 1))
	tier, tiered := account.Tiers["R"+strconv.FormatInt(replicas, 10)]
	if tiered {
		replicas = 1 // a tier's limit is for each replica
	} else {
		tier = account.Tier
	}
	if total := tier.Limits.MaxStore; total >= 0 {
		size = min(size, (total-int64(tier.ReservedStore))/replicas/parts)
	}
	size = max(size, minStateBytes)
	if most := tier.Limits.StoreMaxStreamBytes; most > 0 {
		size = min(size, most)
	}
	return size, nil
}
