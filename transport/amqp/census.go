package amqp

import (
	"context"
	"errors"
	"maps"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
)

// census reads the catalog, and leaves in it only those members of a group that are alive. With no group it looks at all.
func (s *session) census(ctx context.Context, group string) (*catalog, error) {
	found, err := s.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(found.Members, func(_ string, m member) bool { return group != "" && m.Group != group })
	v := &visit{session: s, link: s.declaringLink()}
	defer v.leave()
	alive, gone := map[string]bool{}, map[string]bool{}
	for _, m := range found.Members {
		if _, asked := alive[m.Alive]; asked {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, presencePatience)
		q, err := v.look(asking, m.Alive)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil, event.Interrupted(ctx)
		case errors.Is(err, errNoQueue):
			gone[m.Alive] = true
		case err != nil && !s.alive():
			return nil, err
		}
		// A queue that is silent is on a node that is down, or only slow. Its member is taken to be there.
		alive[m.Alive] = q.Consumers > 0 || errors.Is(err, context.DeadlineExceeded)
	}
	maps.DeleteFunc(found.Members, func(_ string, m member) bool { return !alive[m.Alive] })
	if len(gone) > 0 && s.accepting() == nil { // if this fails, the next census finds them again
		_ = s.changeCatalog(ctx, func(c *catalog) {
			maps.DeleteFunc(c.Members, func(_ string, m member) bool { return gone[m.Alive] })
		})
	}
	return found, nil
}

// nudge has members record their groups again when they next bind them. One that misses it does so when it reconnects.
func (s *session) nudge(ctx context.Context, members map[string]member) {
	told := map[string]bool{}
	for _, m := range members {
		if !told[m.Alive] {
			told[m.Alive] = true
			_ = s.copies.sendOne(ctx, outgoing{key: m.Alive, Publishing: amqp091.Publishing{Type: catalogType}})
		}
	}
}
