package amqp

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
)

// sampleTime leaves a census of all groups the time to drop the members that it has found gone.
const sampleTime = declareTimeout / 3

// census reads the catalog, and leaves in it only those members of a group that are alive. With no group it looks at as
// many as it has time for, in random order, and keeps the rest.
func (s *session) census(ctx context.Context, group string) (*catalog, error) {
	found, err := s.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(found.Members, func(_ string, m member) bool { return group != "" && m.Group != group })
	v := &visit{session: s, link: s.declaringLink()}
	defer v.leave()
	alive, gone := map[string]bool{}, map[string]bool{}
	began := time.Now()
	for _, m := range found.Members {
		if _, asked := alive[m.Alive]; asked {
			continue
		}
		if group == "" && time.Since(began) > sampleTime {
			alive[m.Alive] = true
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
