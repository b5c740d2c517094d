package cloudinit

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const escape = 0x1b

// CleanConsole returns a console log as plain UTF-8 lines, safe to print on a
// terminal. Escape sequences and control characters are dropped; a carriage
// return or a move of the cursor ends the line it interrupts.
func CleanConsole(log []byte) []byte {
	out := make([]byte, 0, len(log))
	// interrupted defers the line break, so that CR LF gives only one.
	interrupted := false
	for len(log) > 0 {
		r, size := utf8.DecodeRune(log)
		switch {
		case r == escape:
			size = escapeLength(log)
			if size > 2 && log[1] == '[' && (log[size-1] == 'H' || log[size-1] == 'f') {
				interrupted = true
			}
		case r == '\r':
			interrupted = true
		case r == '\n':
			out, interrupted = append(out, '\n'), false
		case r == utf8.RuneError, unicode.IsControl(r) && r != '\t', unicode.Is(unicode.Bidi_Control, r):
		default:
			if interrupted && len(out) > 0 && out[len(out)-1] != '\n' {
				out = append(out, '\n')
			}
			out, interrupted = append(out, log[:size]...), false
		}
		log = log[size:]
	}
	return out
}

// ForReading is CleanConsole without the reporter's lines, which are not for people.
func ForReading(log []byte) []byte {
	var out []byte
	for line := range bytes.Lines(CleanConsole(log)) {
		if !bytes.HasPrefix(line, []byte(bulletinMark)) {
			out = append(out, line...)
		} else if bytes.HasSuffix(out, []byte("\n\n")) {
			// Each bulletin starts with a line break of its own.
			out = out[:len(out)-1]
		}
	}
	return out
}

// escapeLength returns the length of the escape sequence that starts log. A
// sequence that was broken into ends before the line does.
func escapeLength(log []byte) int {
	skip := func(i int, low, high byte) int {
		for i < len(log) && log[i] >= low && log[i] <= high {
			i++
		}
		return i
	}
	var end int
	switch {
	case len(log) == 1:
		return 1
	case log[1] == '[':
		end = skip(2, ' ', '?')
	case bytes.IndexByte([]byte("]PX^_"), log[1]) >= 0:
		// A string runs to BEL or to the next escape, both dropped in their turn.
		return skip(2, ' ', 0xff)
	default:
		end = skip(1, ' ', '/')
	}
	if end < len(log) && log[end] >= '0' && log[end] <= '~' {
		end++
	}
	return end
}

// Tail returns the last lines of a console log, cleaned, without blank lines
// or the reporter's, and without a final newline.
func Tail(log []byte, lines int) string {
	var kept []string
	for _, line := range slices.Backward(strings.Split(string(ForReading(log)), "\n")) {
		if len(kept) >= lines {
			break
		}
		if !isBlank(line) {
			kept = append(kept, strings.TrimRight(line, " \t"))
		}
	}
	slices.Reverse(kept)
	return strings.Join(kept, "\n")
}
