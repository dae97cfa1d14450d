package eventbus_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestAProgramLinksOnlyTheFeaturesThatItImports(t *testing.T) {
	const module = "github.com/holdfast/holdfast/"
	zstd, protobuf, s3, jsonSchema := "klauspost/compress/zstd", "google.golang.org/protobuf", "aws-sdk-go", "jsonschema"
	for packages, unwanted := range map[string][]string{
		"eventbus eventbus/bustest eventbus/outbox buffer/disk middleware/eventlog transport/amqp": {zstd, protobuf, s3, jsonSchema, "html/template"},
		"console":            {protobuf, s3, "amqp091", "nats-io", "kafka-go", "jackc", "go-sql-driver", "modernc"},
		"middleware/payload": {protobuf, s3, jsonSchema},
		"eventbus/protobuf":  {zstd, s3, jsonSchema},
		"eventbus/contract":  {zstd, protobuf, s3},
	} {
		args := []string{"list", "-deps"}
		for name := range strings.FieldsSeq(packages) {
			args = append(args, module+name)
		}
		deps, err := exec.CommandContext(t.Context(), "go", args...).Output()
		check.OK(t, err)
		check.Contains(t, string(deps), module+"transport\n")
		for _, dep := range unwanted {
			check.Equal(t, "whether "+packages+" links "+dep, strings.Contains(string(deps), dep), false)
		}
	}
}
