// Package bench measures Holdfast beside the bare clients and its peers. It is a module of its own, so that
// users' builds never see the peers. Run it with scripts/bench; docs/reference/performance.md gives the method.
package bench
