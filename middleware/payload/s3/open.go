package s3

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// anyRegion signs the requests to a server that is not Amazon's, and is what most of those expect.
const anyRegion = "us-east-1"

// Open returns the store at a URL such as s3://bucket/prefix. The login, the region and the endpoint come from where the
// AWS SDK finds them: its environment variables, its files and the machine's role. The URL's parameters override those:
//
//   - region, such as eu-west-1
//   - endpoint, such as https://minio.internal:9000, for a server that is not Amazon's
//   - path_style, false for a server that wants the bucket in the host name. It is true if there is an endpoint.
//
// Open does not contact the server, so a service can start while the store is down.
func Open(ctx context.Context, storeURL string) (*Store, error) {
	at, err := parseURL(storeURL)
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(at.region))
	if err != nil {
		return nil, fmt.Errorf("s3: loading the AWS settings: %w", err)
	}
	client := s3.NewFromConfig(cfg, at.apply)
	switch o := client.Options(); {
	case o.BaseEndpoint != nil && !validEndpoint(*o.BaseEndpoint):
		return nil, errors.New("s3: the endpoint, from the URL or from AWS_ENDPOINT_URL, must be like https://host:9000, with no login or parameters")
	case o.Region == "":
		return nil, errors.New("s3: there is no region; set AWS_REGION, or end the URL with one, as in ?region=eu-west-1")
	}
	return New(client, at.bucket, at.prefix)
}

// location is what a store's URL says.
type location struct {
	bucket, prefix, region, endpoint string
	pathStyle                        *bool
}

// parseURL quotes nothing in its errors: in a mistaken URL, any part may be a secret.
func parseURL(text string) (at location, err error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Scheme != "s3" || u.Host == "":
		return at, errors.New("s3: the URL must be like s3://bucket/prefix, with no login, and with any % in the prefix written as %25")
	case u.User != nil || strings.Contains(u.Host, ":") && strings.Contains(text, "@"):
		return at, errors.New("s3: the URL takes no login; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Port() != "":
		return at, errors.New("s3: the URL has a server in place of the bucket; write s3://bucket/prefix?endpoint=https://host:port")
	case u.Fragment != "":
		return at, errors.New("s3: the URL has a #; in a prefix, write it as %23")
	}
	at.bucket, at.prefix = u.Host, u.Path

	errParameters := errors.New("s3: the URL's parameters are region, endpoint and path_style, each with one value, and with & between them")
	parameters, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return at, errParameters
	}
	for name, values := range parameters {
		switch value := values[0]; {
		case len(values) > 1 || value == "":
			return at, errParameters
		case name == "region":
			at.region = value
		case name == "endpoint":
			at.endpoint = value
		case name == "path_style":
			on, err := strconv.ParseBool(value)
			if err != nil {
				return at, errors.New("s3: the URL's path_style must be true or false")
			}
			at.pathStyle = &on
		default:
			return at, errParameters
		}
	}
	return at, nil
}

// apply runs after the SDK has put the environment's endpoint in o.
func (at location) apply(o *s3.Options) {
	if at.endpoint != "" {
		o.BaseEndpoint = &at.endpoint
	}
	if o.BaseEndpoint != nil {
		o.UsePathStyle = true
		// Many servers refuse the trailing checksums that the SDK sends by default, or store them as part of the body.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		if o.Region == "" {
			o.Region = anyRegion
		}
	}
	if at.pathStyle != nil {
		o.UsePathStyle = *at.pathStyle
	}
}

// validEndpoint is checked here because the SDK's own error would quote the endpoint, with any password in it.
func validEndpoint(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && !strings.ContainsAny(text, "@?#")
}
