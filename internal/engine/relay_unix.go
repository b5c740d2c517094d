//go:build unix

package engine

import (
	"context"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// settle is how long signals count as one. timeout(1), for example, signals its
// child and then its process group.
const settle = 50 * time.Millisecond

// relay gives the engine each of our interrupts exactly once. One makes it stop
// and save its state; a second makes it exit at once.
//
// The engine stays in our process group, so that it and its provisioners keep
// the terminal and job control. A signal to the group therefore reaches it
// without help, and one to our pid does not. Go cannot tell the two apart, so an
// idle witness in the group does: it survives only the second kind.
type relay struct {
	signals, pipes chan os.Signal
}

func newRelay() relay {
	r := relay{signals: make(chan os.Signal, 8), pipes: make(chan os.Signal, 1)}
	signal.Notify(r.signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(r.signals, syscall.SIGHUP)
	}
	// Ctrl-C also ends the tee that our output may go to.
	signal.Notify(r.pipes, syscall.SIGPIPE)
	return r
}

func (r relay) close() {
	signal.Stop(r.signals)
	signal.Stop(r.pipes)
}

// run relays until exited closes. The end of ctx counts as the first interrupt.
func (r relay) run(ctx context.Context, engine *os.Process, exited <-chan struct{}) {
	w := startWitness()
	defer func() { w.dismiss() }()
	cancelled := ctx.Done()
	for {
		sig := os.Interrupt
		select {
		case <-exited:
			return
		case <-cancelled:
		case sig = <-r.signals:
		}
		cancelled = nil
		time.Sleep(settle)
		for len(r.signals) > 0 {
			sig = <-r.signals
		}
		if w.struck() {
			w.dismiss()
			w = startWitness()
			continue
		}
		if sig == syscall.SIGHUP {
			sig = syscall.SIGTERM
		}
		_ = engine.Signal(sig) // it may just have exited
	}
}

// witness is a process that echoes lines. A nil one has seen nothing.
type witness struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out io.Reader
}

func startWitness() *witness {
	cmd := exec.Command("/bin/sh", "-c", "while read -r line; do echo; done")
	cmd.Env = []string{}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if inErr != nil || outErr != nil || cmd.Start() != nil {
		return nil
	}
	return &witness{cmd, in, out}
}

// struck reports whether a signal has ended the witness. However busy the
// computer is, a process with a fatal signal pending cannot answer.
func (w *witness) struck() bool {
	if w == nil {
		return false
	}
	_, _ = io.WriteString(w.in, "\n")
	_, err := w.out.Read(make([]byte, 1))
	return err != nil
}

func (w *witness) dismiss() {
	if w != nil {
		_ = w.in.Close()
		_ = w.cmd.Wait()
	}
}
