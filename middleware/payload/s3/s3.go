// Package s3 keeps the large bodies of package payload in Amazon S3, or in a server that has its API. Call
// [Open] with a URL or [New] with a client, and set the result as [payload.Config.Store].
// docs/reference/payloads-s3.md lists the settings and the rights that it needs.
package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	"github.com/holdfast/holdfast/middleware/payload"
)

// maxPrefix leaves room for a name in S3's limit of 1,024 bytes for a key.
const maxPrefix = 768

var (
	// validName has no slash, dot or percent sign, so no server or proxy can resolve it to another place.
	validName = regexp.MustCompile(`^[0-9A-Za-z-]{1,255}$`)

	// validBucket is wider than S3's present rule, which old buckets and other servers do not follow.
	validBucket = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._-]{0,254}$`)
)

// Store is a [payload.PrunableStore] with one object for each body, directly under a prefix. It touches no other object.
// It is safe for concurrent use, and needs no closing.
type Store struct {
	client *s3.Client
	bucket string
	prefix string // empty, or ending in a slash
}

var _ payload.PrunableStore = (*Store)(nil)

// New returns a store that uses client. The prefix is a folder, such as "payloads" or "shop/payloads/", or is empty for
// the top of the bucket. New does no I/O, and the store never creates the bucket.
func New(client *s3.Client, bucket, prefix string) (*Store, error) {
	if client == nil {
		return nil, errors.New("s3: the client is nil")
	}
	if !validBucket.MatchString(bucket) { // it is not quoted, since it may be a URL with a login
		return nil, errors.New("s3: the bucket must be a name of letters, digits, dots, hyphens and underscores")
	}
	if prefix = strings.Trim(prefix, "/"); prefix == "" {
		return &Store{client: client, bucket: bucket}, nil
	}
	if len(prefix) > maxPrefix {
		return nil, fmt.Errorf("s3: the prefix has %d bytes; the limit is %d", len(prefix), maxPrefix)
	}
	for part := range strings.SplitSeq(prefix, "/") {
		if part == "" || part == "." || part == ".." {
			return nil, fmt.Errorf(`s3: the prefix has a part that is %q, which servers treat in different ways`, part)
		}
	}
	return &Store{client: client, bucket: bucket, prefix: prefix + "/"}, nil
}

// Put stores body in one request, so a failure leaves no part of it behind.
func (s *Store) Put(ctx context.Context, name string, body []byte) error {
	key, err := s.key(name)
	if err != nil {
		return err
	}
	_, err = s.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &s.bucket, Key: &key, Body: bytes.NewReader(body)})
	return s.failure("writing", name, err)
}

// Get returns the body, which can be read until ctx ends. Its error is [payload.ErrMissing] only if the server says that
// the bucket has no such key. A missing bucket, a refusal and a 404 from something that is not S3 are other errors.
func (s *Store) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	key, err := s.key(name)
	if err != nil {
		return nil, err
	}
	object, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: &key}, func(o *s3.Options) {
		o.DisableLogOutputChecksumValidationSkipped = true // or it writes a line for each object that has no checksum
	})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		err = payload.ErrMissing
	}
	if code(err) == "AccessDenied" {
		err = fmt.Errorf("%w (reading needs s3:GetObject, and without s3:ListBucket a missing object is refused too)", err)
	}
	if err != nil {
		return nil, s.failure("reading", name, err)
	}
	return object.Body, nil
}

// List yields the names of the bodies, and stops after an error. It leaves out the folders below the prefix, which may be
// other stores, and the objects whose names Put would refuse.
func (s *Store) List(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &s.prefix, Delimiter: new("/")})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield("", s.failure("listing", "", err))
				return
			}
			for _, object := range page.Contents {
				name, within := strings.CutPrefix(aws.ToString(object.Key), s.prefix)
				if within && validName.MatchString(name) && !yield(name, nil) {
					return
				}
			}
		}
	}
}

// Delete removes a body. One that is gone already is no error.
func (s *Store) Delete(ctx context.Context, name string) error {
	key, err := s.key(name)
	if err != nil {
		return err
	}
	_, err = s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: &key})
	if code(err) == "NoSuchKey" { // Amazon reports success here, but not every server does
		return nil
	}
	return s.failure("deleting", name, err)
}

func (s *Store) key(name string) (string, error) {
	if !validName.MatchString(name) {
		return "", fmt.Errorf("s3: %.80q is not the name of a body, which has 1 to 255 letters, digits and hyphens", name)
	}
	return s.prefix + name, nil
}

// failure says where err happened. It returns nil for nil.
func (s *Store) failure(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok { // the SDK quotes what the process printed
		err = errors.New("the profile's credential_process failed, or did not print valid credentials; run it to see why")
	}
	return fmt.Errorf("s3: %s s3://%s/%s%s: %w", doing, s.bucket, s.prefix, name, err)
}

// code returns the server's name for err, if it has one.
func code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}
