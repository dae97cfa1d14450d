// Package interop tests Holdfast on Apache Kafka beside other programs: Apache's Java client, and the last
// release of Holdfast. The tests use only the public API. Run them with scripts/test.
package interop
