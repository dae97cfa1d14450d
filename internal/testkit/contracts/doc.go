// Package contracts tests schema versions, protobuf and packed payloads on real brokers. Run it with scripts/test.
//
// A new kind of event goes in kinds, and then crosses every path and is sent as a request and a reply. A setting that
// changes how a topic or an ID travels gets a row in layouts.
package contracts
