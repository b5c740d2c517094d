package engine

import (
	"bytes"
	"context"
	"errors"
	"io"
	"regexp"
)

// RunInitialized runs c. If the engine refuses for want of an init, that
// complaint is withheld, initialize is called, and c runs once more.
//
// Only the engine knows for sure whether its modules, plugins and backend are up
// to date. Letting it say so costs nothing when they are, and never repeats an
// init that the user ran with options of their own.
//
// Complaints are looked for in c.Stderr, and with inStdout in c.Stdout too, where
// -json puts them. An unwatched terminal stays a terminal to the engine.
func (r Runner) RunInitialized(ctx context.Context, c Command, inStdout bool, initialize func(context.Context) error) error {
	stdout, stderr := &complaintTrap{out: c.Stdout}, &complaintTrap{out: c.Stderr}
	first := c
	first.Stderr = stderr
	if inStdout {
		first.Stdout = stdout
	}
	err := r.Run(ctx, first)
	complaint := plainText(append(stdout.held, stderr.held...))
	if err == nil || len(complaint) == 0 || ctx.Err() != nil {
		stdout.release()
		stderr.release()
		return err
	}
	if err := MissingSource(complaint); err != nil {
		return err
	}
	if err := initialize(ctx); err != nil {
		return err
	}
	return r.Run(ctx, c)
}

// MissingSource returns the fix if an engine's complaint shows that a module lacks
// required_providers. No init can mend that.
func MissingSource(complaint []byte) error {
	if !bytes.Contains(complaint, []byte("hashicorp/guestform")) {
		return nil
	}
	return errors.New(`a module uses guestform without naming its source, so the engine looks for hashicorp/guestform. ` +
		`Add this to every module that has guestform resources:

  terraform {
    required_providers {
      guestform = { source = "guestform/guestform" }
    }
  }`)
}

var (
	decoration = regexp.MustCompile(`\x1b\[[0-9;]*m|│|\\n`)
	anError    = regexp.MustCompile(`Error: |"severity": ?"error"`)
	wantsInit  = regexp.MustCompile(`\b(terraform|tofu) init\b|Required plugins are not installed|Could not load plugin|unavailable provider`)
)

// plainText undoes the colours, frames and line wrapping of diagnostics.
func plainText(text []byte) []byte {
	return bytes.Join(bytes.Fields(decoration.ReplaceAll(text, []byte(" "))), []byte(" "))
}

// complaintTrap passes output on until it meets an error that asks for an init,
// and holds everything from there. An engine writes each diagnostic at once.
type complaintTrap struct {
	out  io.Writer
	held []byte
}

func (t *complaintTrap) Write(p []byte) (int, error) {
	if t.held == nil && (!anError.Match(p) || !wantsInit.Match(plainText(p))) {
		return t.out.Write(p)
	}
	t.held = append(t.held, p...)
	return len(p), nil
}

func (t *complaintTrap) release() {
	if t.held != nil {
		_, _ = t.out.Write(t.held)
	}
}
