package nats

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/transport"
)

func TestTheServersRefusalsHaveTheirClasses(t *testing.T) {
	for class, refusals := range map[error][]*server.ApiError{
		transport.ErrPermanent: {
			server.NewJSStreamStoreFailedError(server.ErrMsgTooLarge), server.NewJSStreamMessageExceedsMaximumError(),
			server.NewJSStreamHeaderExceedsMaximumError(), server.NewJSStreamReplicasNotSupportedError(),
		},
		transport.ErrQuota: {
			server.NewJSStreamStoreFailedError(server.ErrMaxMsgs), server.NewJSStreamStoreFailedError(server.ErrMaxBytes),
			server.NewJSAccountResourcesExceededError(), server.NewJSInsufficientResourcesError(), server.NewJSStorageResourcesExceededError(),
			server.NewJSMaximumConsumersLimitError(), server.NewJSMaximumStreamsLimitError(),
		},
		transport.ErrUnavailable: {
			server.NewJSStreamStoreFailedError(server.ErrStoreClosed), server.NewJSClusterNotAvailError(),
			server.NewJSStreamOfflineError(), server.NewJSStreamTooManyRequestsError(),
		},
	} {
		for _, e := range refusals {
			check.Is(t, classify(&jetstream.APIError{Code: e.Code, ErrorCode: jetstream.ErrorCode(e.ErrCode), Description: e.Description}), class)
		}
	}
}
