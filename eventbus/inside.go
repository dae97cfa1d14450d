package eventbus

import (
	"context"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/outboxes"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// busParts is what Holdfast's other packages reach of a bus.
type busParts struct {
	Outboxes *outboxes.Board[OutboxHealth]
	Can      transport.Capabilities
	Redact   redact.Policy
	Logger   *slog.Logger
	Payload  Packer

	CloseTimeout      time.Duration
	StopSubscriptions func(context.Context) error
	Closing           chan struct{} // is closed when Close or StopSubscriptions begins
	FromStart         bool          // the buffer takes events before the first connection
}

type busInside = inside.Part[*busParts]
