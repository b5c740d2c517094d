package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/term"
)

// interactive reports whether a person can answer questions.
func (a *app) interactive() bool { return term.IsTerminal(int(a.Stdin.Fd())) }

// ask writes question to out and returns the answer, which a terminal does not
// show if it is secret. It gives io.EOF when there is no input.
func (a *app) ask(ctx context.Context, out io.Writer, question string, secret bool) (string, error) {
	read := func() (string, error) { return readLine(a.Stdin) }
	if fd := int(a.Stdin.Fd()); secret && a.interactive() {
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		// An interrupt leaves ReadPassword waiting, with the echo off.
		defer func() { _ = term.Restore(fd, state) }()
		read = func() (string, error) {
			answer, err := term.ReadPassword(fd)
			fmt.Fprintln(out)
			return string(answer), err
		}
	}
	fmt.Fprintf(out, "%s\n\n  Enter a value: ", question)
	defer fmt.Fprintln(out)
	type reply struct {
		answer string
		err    error
	}
	replied := make(chan reply, 1)
	go func() {
		answer, err := read()
		replied <- reply{answer, err}
	}()
	select {
	case r := <-replied:
		return r.answer, r.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// readLine reads no further than the line's end: the rest may be the engine's.
func readLine(in io.Reader) (string, error) {
	var line []byte
	for next := make([]byte, 1); ; line = append(line, next[0]) {
		_, err := io.ReadFull(in, next)
		if errors.Is(err, io.EOF) && len(line) > 0 || err == nil && next[0] == '\n' {
			return strings.TrimSuffix(string(line), "\r"), nil
		} else if err != nil {
			return "", err
		}
	}
}

// confirm reports whether the user answers question with "yes".
func (a *app) confirm(ctx context.Context, out io.Writer, question string) (bool, error) {
	answer, err := a.ask(ctx, out, question+"\n  Only \"yes\" goes ahead.", false)
	return strings.TrimSpace(answer) == "yes", err
}
