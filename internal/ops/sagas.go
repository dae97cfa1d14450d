package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sagas"
	"github.com/holdfast/holdfast/transport"
)

// InstancesListed is how many instances a listing has.
const InstancesListed = 100

// SagaCounts returns the number of instances in each state, by age.
func (d *Desk) SagaCounts(ctx context.Context) Known[[]sagas.Count] {
	return recall(ctx, &d.queries, "sagas", minPollRest, inside.Of(d.Sagas).Count)
}

// InstanceFilter picks instances. See [sagas.Listing].
type InstanceFilter struct {
	Saga, Stage string
	Status      saga.Status
	OlderThan   time.Duration
	Since       time.Time
}

// Instances returns the oldest that match. One more than [InstancesListed] shows that there are more.
func (d *Desk) Instances(ctx context.Context, f InstanceFilter) Known[[]saga.Info] {
	return recall(ctx, &d.queries, fmt.Sprintf("instances %q %q %q %d %d", f.Saga, f.Status, f.Stage, f.OlderThan, f.Since.UnixMilli()), minPollRest, func(ctx context.Context) ([]saga.Info, error) {
		q := sagas.Listing{Saga: f.Saga, Status: sagas.Status(f.Status), Stage: f.Stage, Since: f.Since, Limit: InstancesListed + 1}
		if f.OlderThan > 0 {
			q.Until = time.Now().Add(-f.OlderThan)
		}
		return inside.Of(d.Sagas).List(ctx, q)
	})
}

// Instance is one instance of a saga, redacted.
type Instance struct {
	saga.Info
	History []saga.Entry
}

// Instance returns within a moment. The value is nil if there is no such instance.
func (d *Desk) Instance(ctx context.Context, name, id string) Known[*Instance] {
	return recall(ctx, &d.queries, fmt.Sprintf("instance %q %q", name, id), minPollRest, func(ctx context.Context) (*Instance, error) {
		info, err := d.Sagas.Find(ctx, name, id)
		if errors.Is(err, saga.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		history, err := d.Sagas.History(ctx, name, id)
		in := d.Viewer.Instance(Instance{info, history})
		in.State = slices.Clone(in.State[:min(len(in.State), MaxShownBody+1)])
		return &in, err
	})
}

// Instance hides the secrets of an instance's state, there and in its history.
func (v Viewer) Instance(in Instance) Instance {
	view := v.Policy.View(&transport.Message{Body: in.State, ContentType: "application/json"})
	shown := Instance{Info: in.Info}
	shown.State = []byte(view.Body)
	for _, e := range in.History {
		e.Detail = view.Text(e.Detail)
		shown.History = append(shown.History, e)
	}
	return shown
}
