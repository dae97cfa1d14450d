// Package faults is the fault suite, which consists of tests only. It runs publishers, relays and
// consumers as real processes, breaks them and their servers, and checks a ledger of every accepted
// event against what was handled. docs/reference/fault-suite.md describes it, and scripts/faults is the full run.
package faults
