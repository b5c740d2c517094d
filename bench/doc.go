// Package bench measures the built product against real daemons. `make bench` runs it, and
// docs/performance.md has the method and the figures.
package bench
