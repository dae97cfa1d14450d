// Main runs a replica. It is built against the release.
package main

import "github.com/holdfast/holdfast/internal/testkit/upgrade/testdata/replica"

func main() { replica.Serve() }
