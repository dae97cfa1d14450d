// Package payload compresses events, encrypts them, and keeps large ones in a store while a reference travels
// through the broker (a claim check).
//
// Make a [Packer] with [New], and give it to eventbus.Config.Payload and outbox.Config.Payload. An event is
// packed once, before it is buffered or written to the outbox, and stays so in the broker, in retries and in
// dead letters. Only the handler and its middleware get the plain body.
package payload

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/match"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/transport"
)

const packedType = "application/octet-stream"

// Packer packs and unpacks bodies. It is safe for concurrent use, and needs no closing.
type Packer struct {
	cfg         Config
	compressors map[Compression]compressor
	keys        *keyCache // nil without Keys
}

// New returns a Packer. It does no I/O.
func New(cfg Config) (*Packer, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, fmt.Errorf("payload: %w", err)
	}
	p := &Packer{cfg: cfg, compressors: newCompressors(cfg.Compression)}
	if cfg.Keys != nil {
		p.keys = newKeyCache(cfg.Keys, cfg.Timeout)
	}
	return p, nil
}

// Pack returns a packed copy of m, or m itself if it is packed already or needs nothing done. A bus and an outbox call it.
//
// An error is [transport.ErrUnavailable] if the store or the key service is down, and otherwise [transport.ErrPermanent].
func (p *Packer) Pack(ctx context.Context, m *transport.Message) (*transport.Message, error) {
	if err := m.Validate(); err != nil {
		return nil, err
	}
	if packing.IsPacked(m) {
		return m, packing.Admit(m)
	}
	packed, err := p.pack(ctx, m)
	switch {
	case err == nil:
		return packed, nil
	case errors.Is(err, transport.ErrUnavailable), errors.Is(err, transport.ErrPermanent):
		return nil, event.NotSent(fmt.Errorf("payload: %w", err))
	}
	return nil, fmt.Errorf("%w: payload: %w", transport.ErrPermanent, err)
}

func (p *Packer) pack(ctx context.Context, m *transport.Message) (*transport.Message, error) {
	// An empty body has nothing to hide, and on Kafka may be a tombstone.
	skip := len(m.Body) == 0 || match.Any(p.cfg.Skip, m.Topic)
	encrypt := packing.IsPrivate(m) || !skip && p.keys != nil && !match.Any(p.cfg.Unencrypted, m.Topic)
	compress := !skip && p.cfg.Compression != "" && len(m.Body) > p.cfg.CompressAbove
	store := func(data []byte) bool { return !skip && p.cfg.Store != nil && len(data) > p.cfg.StoreAbove }
	looksPacked := packing.LooksPacked(m)
	switch {
	case !encrypt && !compress && !store(m.Body) && !looksPacked:
		return m, nil
	case encrypt && p.keys == nil:
		return nil, fmt.Errorf("the event of %s must be encrypted, and Config.Keys is unset; set it", m.Topic)
	case len(m.Body) > p.cfg.MaxBytes:
		return nil, p.tooLarge(len(m.Body))
	}

	var done steps
	data := m.Body
	if compress {
		if small := p.compressors[p.cfg.Compression].compress(data); len(small) < len(data) {
			data, done.compression = small, p.cfg.Compression
		} else if !encrypt && !store(data) && !looksPacked {
			return m, nil
		}
	}
	packed := event.Stamp(packing.Without(m, packing.PrivateHeader))
	frame := packing.Frame{Size: len(m.Body), ContentType: m.ContentType}
	if encrypt {
		frame.Binding = packing.Binding(packed)
	}
	body := frame.Append(make([]byte, 0, frame.Len()+len(data)+sealOverhead))
	if encrypt {
		s, err := p.keys.sealers.get(ctx, m.Topic)
		if err != nil {
			return nil, err
		}
		done.keyID = s.id
		body = s.seal(body, data, vouched(packed, frame, done))
	} else {
		body = append(body, data...)
	}
	if data = body[frame.Len():]; store(data) {
		ref, err := p.put(ctx, data, m.DeliverAt)
		if err != nil {
			return nil, err
		}
		body, done.stored = ref.append(frame.Append(nil)), true
	}
	packed.Body, packed.ContentType, packed.Headers[packing.StepsHeader] = body, packedType, done.String()
	return packed, nil
}

// Unpack returns a copy of m with the body and content type that it had before it was packed, or m itself if it is not
// packed. A bus calls it for a handler; call it yourself for a dead letter or a drop.
//
// An event that was encrypted gets the header "hf-private". Redaction then withholds its body, and it is published again
// only encrypted. It has the ID and topic that it was sent under, even if a subscription knew it by others.
//
// An error is [transport.ErrUnavailable] if the store or the key service is down.
func (p *Packer) Unpack(ctx context.Context, m *transport.Message) (*transport.Message, error) {
	if m == nil || !packing.LooksPacked(m) {
		return m, nil
	}
	plain, err := p.unpack(ctx, m)
	if err != nil {
		return nil, fmt.Errorf("payload: %w", err)
	}
	return plain, nil
}

func (p *Packer) unpack(ctx context.Context, m *transport.Message) (*transport.Message, error) {
	done, frame, data, err := parse(m)
	if err != nil {
		return nil, err
	}
	if frame.Size > p.cfg.MaxBytes {
		return nil, p.tooLarge(frame.Size)
	}
	m = asSent(m, frame)
	var key *opener
	if done.keyID != "" { // before a download that would be of no use without it
		if p.keys == nil {
			return nil, fmt.Errorf("%w: the body needs the key %.100q, and Config.Keys is unset", ErrUnknownKey, done.keyID)
		}
		if key, err = p.keys.openers.get(ctx, done.keyID); err != nil {
			return nil, err
		}
	}
	if done.stored {
		if data, err = p.get(ctx, data, frame.Size+sealOverhead); err != nil {
			return nil, err
		}
	}
	if done.keyID != "" {
		if data, err = key.open(data, vouched(m, frame, done)); err != nil {
			return nil, fmt.Errorf("%w, or the key %.100q has another secret here: it does not decrypt under this topic and ID", ErrTampered, done.keyID)
		}
	}
	if done.compression != "" {
		if data, err = p.inflate(done.compression, data, frame.Size); err != nil {
			return nil, err
		}
	}
	if len(data) != frame.Size {
		return nil, fmt.Errorf("%w: it has %d bytes, and was packed with %d", ErrTampered, len(data), frame.Size)
	}
	plain := packing.Without(m, packing.StepsHeader, packing.PrivateHeader)
	if plain.Body, plain.ContentType = data, frame.ContentType; done.keyID != "" {
		packing.MarkPrivate(plain)
	}
	return plain, nil
}

// asSent undoes the names that a subscription's Foreign settings gave m, if it was encrypted under the earlier ones.
func asSent(m *transport.Message, frame packing.Frame) *transport.Message {
	if frame.Binding == 0 || frame.Binding == packing.Binding(m) {
		return m
	}
	sent := *m
	sent.ID, sent.Topic = cmp.Or(m.Headers["original-id"], m.ID), cmp.Or(m.Headers["original-topic"], m.Topic)
	return &sent
}

// parse splits a packed event.
func parse(m *transport.Message) (done steps, frame packing.Frame, data []byte, err error) {
	frame, data, ok := packing.ParseFrame(m.Body)
	if !ok {
		return done, frame, nil, fmt.Errorf("%w, or a newer release packed it: it does not begin as a packed body does", ErrTampered)
	}
	if done, err = parseSteps(m.Headers[packing.StepsHeader]); err == nil && (frame.Binding != 0) != (done.keyID != "") {
		err = fmt.Errorf("%w: the body and its header disagree on whether it is encrypted", ErrTampered)
	}
	return done, frame, data, err
}

func (p *Packer) tooLarge(size int) error {
	return fmt.Errorf("%w: it has %d bytes, and MaxBytes is %d", ErrTooLarge, size, p.cfg.MaxBytes)
}
