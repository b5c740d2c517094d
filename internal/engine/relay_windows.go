package engine

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// relay keeps this process alive through interrupts. It has nothing to pass on:
// Windows gives a console's Ctrl-C to every process attached to it.
type relay struct{ signals chan os.Signal }

func newRelay() relay {
	r := relay{signals: make(chan os.Signal, 1)}
	signal.Notify(r.signals, os.Interrupt, syscall.SIGTERM)
	return r
}

func (r relay) close() { signal.Stop(r.signals) }

func (relay) run(_ context.Context, _ *os.Process, exited <-chan struct{}) { <-exited }
