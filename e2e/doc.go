// Package e2e tests Holdfast on real brokers beside the libraries that its users' other services run: Spring AMQP,
// Spring for Apache Kafka, Watermill and the CloudEvents SDK. It is a module of its own, so that they stay out of
// Holdfast's go.mod. The tests use only the public API. Run them with scripts/e2e.
package e2e
