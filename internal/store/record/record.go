// Package record turns a message into bytes and back without loss, for the disk buffer and the outbox.
//
// This is a stored format. A record is a run of fields: a tag byte, the value's length as a uvarint, and the
// value. Fields that are empty are left out. Tags are only ever added.
package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/transport"
)

const (
	tagID byte = iota + 1
	tagTopic
	tagKey
	tagContentType
	tagSource
	tagCorrelationID
	tagCausationID
	tagReplyTo
	tagTime // RFC 3339, as are the next two
	tagExpiresAt
	tagDeliverAt
	tagVersion // decimal, as is the next
	tagPriority
	tagHeaderName // followed by a tagHeaderValue, unless that is empty
	tagHeaderValue
	tagBody
)

// texts and times are in the order of their tags.
func texts(m *transport.Message) [8]*string {
	return [...]*string{&m.ID, &m.Topic, &m.Key, &m.ContentType, &m.Source, &m.CorrelationID, &m.CausationID, &m.ReplyTo}
}

func times(m *transport.Message) [3]*time.Time {
	return [...]*time.Time{&m.Time, &m.ExpiresAt, &m.DeliverAt}
}

// Append adds the record of m, which is valid, to buf.
func Append(buf []byte, m *transport.Message) []byte {
	for i, text := range texts(m) {
		buf = field(buf, tagID+byte(i), *text)
	}
	for i, t := range times(m) {
		if !t.IsZero() {
			buf = field(buf, tagTime+byte(i), t.UTC().Format(time.RFC3339Nano))
		}
	}
	if m.Version != 0 {
		buf = field(buf, tagVersion, strconv.FormatInt(m.Version, 10))
	}
	if m.Priority != 0 {
		buf = field(buf, tagPriority, strconv.Itoa(int(m.Priority)))
	}
	for name, value := range m.Headers {
		buf = field(field(buf, tagHeaderName, name), tagHeaderValue, value)
	}
	return field(buf, tagBody, m.Body)
}

func field[T string | []byte](buf []byte, tag byte, value T) []byte {
	if len(value) == 0 {
		return buf
	}
	return append(binary.AppendUvarint(append(buf, tag), uint64(len(value))), value...)
}

// Parse reads what Append wrote. The message shares no memory with data.
func Parse(data []byte) (*transport.Message, error) {
	m, header := &transport.Message{}, ""
	for len(data) > 0 {
		tag := data[0]
		size, n := binary.Uvarint(data[1:])
		if n <= 0 || size > uint64(len(data)-1-n) {
			return nil, errors.New("the record is cut short")
		}
		value := data[1+n:][:size]
		data = data[1+n:][size:]

		var err error
		switch {
		case tag >= tagID && tag <= tagReplyTo:
			*texts(m)[tag-tagID] = string(value)
		case tag >= tagTime && tag <= tagDeliverAt:
			*times(m)[tag-tagTime], err = time.Parse(time.RFC3339Nano, string(value))
		case tag == tagVersion:
			m.Version, err = strconv.ParseInt(string(value), 10, 64)
		case tag == tagPriority:
			var priority uint64
			priority, err = strconv.ParseUint(string(value), 10, 8)
			m.Priority = uint8(priority)
		case tag == tagHeaderName:
			if header = string(value); m.Headers == nil {
				m.Headers = map[string]string{}
			}
			m.Headers[header] = ""
		case tag == tagHeaderValue && m.Headers != nil:
			m.Headers[header] = string(value)
		case tag == tagBody:
			m.Body = bytes.Clone(value)
		default:
			err = errors.New("it is unknown, perhaps from a newer version")
		}
		if err != nil {
			return nil, fmt.Errorf("field %d of the record: %w", tag, err)
		}
	}
	return m, nil
}
