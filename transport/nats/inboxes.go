package nats

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/driver/limits"
	"github.com/holdfast/holdfast/transport"
)

const (
	defaultInbox = "_INBOX"
	maxAddress   = 255
)

// inboxes names the subjects under the account's inbox prefix, which are all that it need subscribe to.
type inboxes struct{ prefix, namespace string }

func (i inboxes) members(consumer string) string {
	return i.prefix + "." + i.namespace + "~members." + consumer
}

func (i inboxes) roll(consumer string) string {
	return i.prefix + "." + i.namespace + "~roll." + consumer
}

func (i inboxes) rate(consumer string) string {
	return i.prefix + "." + i.namespace + "~rate." + consumer
}

func (i inboxes) operators() string { return i.prefix + "." + i.namespace + "~operators" }

// public returns a new subject that may be a reply address.
func (i inboxes) public() string { return i.prefix + "." + rand.Text() }

// private begins new subjects that no reply address can name.
func (i inboxes) private() string { return i.public() + "~." }

// checkAddress admits inboxes only: this account's, and by convention any that begins with "_INBOX". An address
// comes from a message, and any other could have this account write to a stream or call JetStream's API.
// Holdfast's own inboxes have a "~".
func (i inboxes) checkAddress(address string) error {
	first, rest, _ := strings.Cut(address, ".")
	isInbox := strings.HasPrefix(address, i.prefix+".") || strings.HasPrefix(first, defaultInbox) && first != i.namespace && rest != ""
	if !isInbox || len(address) > maxAddress || !isPlainSubject(address) {
		return fmt.Errorf("%w: ReplyTo %.255q is not a NATS inbox: a subject under %s. with no wildcard or ~", transport.ErrPermanent, address, i.prefix)
	}
	return nil
}

func isPlainSubject(subject string) bool { return limits.NATSPlainSubject(subject) }
