// Package interop tests Holdfast on Apache Kafka beside Apache's Java client. The tests use only the public
// API. Run them with scripts/test.
package interop
