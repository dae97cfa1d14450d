package protobuf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"mime"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/foreign"
	"github.com/holdfast/holdfast/internal/core/outline"
)

const binaryType, jsonType = "application/protobuf", "application/json"

// unreadable are the content encodings that clients use and this package does not undo. Any other word is taken for a
// character set, which is what Spring puts there.
var unreadable = []string{"br", "zstd", "snappy", "lz4", "compress", "bzip2", "zip", "base64"}

// open returns m's body, inflated and out of any CloudEvents envelope, and the form that it is in. A codec passes the
// message that it wants, and the form and content type that it writes.
func open(m *eventbus.Message, want protoreflect.FullName, own, ownType string) (body []byte, form string, err error) {
	if own == outline.Binary && m.ContentType == ownType && foreign.Header(m, foreign.EncodingHeader) == "" {
		return m.Body, own, nil
	}
	if m, err = foreign.Unwrap(m); err != nil {
		return nil, "", err
	}
	for coding := range strings.SplitSeq(strings.ToLower(m.Headers[foreign.EncodingHeader]), ", ") {
		if slices.Contains(unreadable, coding) {
			return nil, "", fmt.Errorf("the content encoding is %q; only gzip and deflate are read", coding)
		}
	}
	if form, err = formOf(m.ContentType, want); err != nil || form != "" {
		return m.Body, form, err
	}
	if text, err := foreign.Text(m.Body); err == nil && bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) && json.Valid(text) {
		return m.Body, outline.JSON, nil
	}
	return m.Body, own, nil
}

// formOf returns the form that a content type stands for, or "" for those that clients send when they were told none.
func formOf(contentType string, want protoreflect.FullName) (form string, err error) {
	if strings.TrimSpace(contentType) == "" {
		return "", nil
	}
	// A type URL is often sent without the quotes that its slash calls for, so mime cannot be left to read the parameters.
	media, parameters, _ := strings.Cut(contentType, ";")
	if media, _, err = mime.ParseMediaType(media); err != nil {
		return "", fmt.Errorf("the content type %.120q cannot be read: %w", contentType, err)
	}
	switch media {
	case "application/octet-stream", "text/plain":
	case binaryType, "application/x-protobuf", "application/proto", "application/vnd.google.protobuf", "application/x-google-protobuf":
		form = outline.Binary
	case jsonType, "text/json", "application/x-protobuf-json":
		form = outline.JSON
	default:
		switch _, suffix, _ := strings.Cut(media, "+"); {
		case suffix == "json":
			form = outline.JSON
		case (suffix == "protobuf" || suffix == "proto") && strings.HasPrefix(media, "application/vnd."): // gRPC's types have frames
			form = outline.Binary
		default:
			return "", fmt.Errorf("the content type %.120q is neither protobuf nor JSON", contentType)
		}
	}
	for parameter := range strings.SplitSeq(parameters, ";") {
		key, value, _ := strings.Cut(parameter, "=")
		value = strings.Trim(value, "\" \t")
		switch strings.ToLower(strings.TrimSpace(key)) {
		case "proto", "messagetype", "type":
			if name := strings.TrimPrefix(value[strings.LastIndex(value, "/")+1:], "."); name != string(want) {
				return "", fmt.Errorf("the content type says that the body is a %.120q, and the topic takes a %q", name, want)
			}
		case "encoding":
			if form == outline.Binary && !strings.EqualFold(value, "binary") {
				return "", fmt.Errorf("the content type has encoding=%.40q; only one plain binary message is read", value)
			}
		case "delimited":
			if strings.EqualFold(value, "true") {
				return "", fmt.Errorf("the content type %.120q is for delimited messages; only one plain binary message is read", contentType)
			}
		}
	}
	return form, nil
}
