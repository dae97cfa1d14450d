// Package upgrade tests the current code against the last release: each handles what the other left, and
// they run side by side. Run it with scripts/test.
//
// testdata/replica is a user's program, written against the released API. It is built against the release,
// and the test binary runs it as the current code. A test starts replicas in a deployment and calls them
// over net/rpc. Their handlers ask the deployment's ledger what to do with each event, and the ledger
// checks each attempt against the promises, so a test only has to say what happens and wait for the end.
//
// To extend it:
//
//   - A new field or kind of body goes in samples, and then crosses every path.
//   - A setting that changes what is in a broker gets a row in brokers.
//   - A feature that needs a right or an object must leave the tests of accounts green as they are.
//   - A new call is a method of replica.Replica. If it needs API that the release lacks, call the current
//     code from the test itself.
package upgrade
