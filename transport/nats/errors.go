package nats

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// The server's error codes that the client has no name for.
const (
	codeAccountFull   jetstream.ErrorCode = 10002
	codeNoPeers       jetstream.ErrorCode = 10005
	codeNotAvailable  jetstream.ErrorCode = 10008
	codeServerFull    jetstream.ErrorCode = 10023
	codeMaxStreams    jetstream.ErrorCode = 10027
	codeNoSequence    jetstream.ErrorCode = 10043
	codeStorageFull   jetstream.ErrorCode = 10047
	codeInvalidStream jetstream.ErrorCode = 10052
	codeDeleteFailed  jetstream.ErrorCode = 10057
	codeNotClustered  jetstream.ErrorCode = 10074
	codeStoreFailed   jetstream.ErrorCode = 10077
	codeNeedsAll      jetstream.ErrorCode = 10101
	codeNeedsMaxBytes jetstream.ErrorCode = 10113

	codeBatchDisabled  jetstream.ErrorCode = 10205
	codeBatchPattern   jetstream.ErrorCode = 10206
	codeBatchID        jetstream.ErrorCode = 10207
	codeBatchUnknown   jetstream.ErrorCode = 10208
	codeTooManyBatches jetstream.ErrorCode = 10211
)

var (
	errNoAnswer      = fmt.Errorf("JetStream did not answer within %v", answerTimeout)
	errOtherSettings = errors.New("exists with other settings")
)

// classify gives an error from the client or the server its class.
func classify(err error) error {
	if err == nil || errors.Is(err, transport.ErrClosed) {
		return err
	}
	if class := classOf(err); !errors.Is(err, class) {
		return fmt.Errorf("%w: %w", class, err)
	}
	return err
}

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, answered := errors.AsType[*jetstream.APIError](err)
	return answered && slices.Contains(codes, api.ErrorCode)
}

// isFull reports whether the account or the server has no storage left.
func isFull(err error) bool { return hasCode(err, codeAccountFull, codeServerFull) }

// isAbsent reports whether a consumer or its stream does not exist.
func isAbsent(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound)
}

// isOutdated reports whether a replace failed because another came first.
func isOutdated(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

func classOf(err error) error {
	api, answered := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, transport.ErrUnavailable):
		return transport.ErrUnavailable
	case errors.Is(err, transport.ErrUnsupported):
		return transport.ErrUnsupported
	case errors.Is(err, natsgo.ErrPermissionViolation):
		return event.ErrDenied
	case errors.Is(err, transport.ErrPermanent), errors.Is(err, natsgo.ErrMaxPayload), errors.Is(err, errOtherSettings):
		return transport.ErrPermanent
	case !answered:
		return transport.ErrUnavailable
	}
	switch api.ErrorCode {
	case codeAccountFull, codeServerFull, codeStorageFull, codeMaxStreams, jetstream.JSErrCodeMaximumConsumersLimit:
		return transport.ErrQuota
	case codeInvalidStream, codeNotClustered:
		return transport.ErrPermanent
	case codeNoPeers:
		return transport.ErrUnavailable
	case codeStoreFailed: // only its text tells a full stream from a failing disk
		switch {
		case strings.HasPrefix(api.Description, "maximum"):
			return transport.ErrQuota
		case strings.HasSuffix(api.Description, " large"): // for a file, whatever max_payload allows
			return transport.ErrPermanent
		}
	}
	if api.Code == http.StatusBadRequest {
		return transport.ErrPermanent
	}
	return transport.ErrUnavailable
}
