package cloudinit

import (
	"fmt"
	"slices"

	"github.com/agext/levenshtein"
)

// Problem is one finding in a document.
type Problem struct {
	// Line counts from 1 in the text as the user wrote it; 0 means none.
	Line int
	// Message gives the cause and the fix. It may name keys but never values.
	Message string
	// Warning is set when the document can be delivered anyway.
	Warning bool
}

// String returns the message, led by its line if it has one.
func (p Problem) String() string {
	if p.Line == 0 {
		return p.Message
	}
	return fmt.Sprintf("line %d: %s", p.Line, p.Message)
}

func errorAt(line int, message string) Problem { return Problem{Line: line, Message: message} }

func warningAt(line int, message string) Problem {
	return Problem{Line: line, Message: message, Warning: true}
}

func fileNameAt(line int, name string) Problem {
	return errorAt(line, fmt.Sprintf("this is the name of a file, not its content; write file(%q)", name))
}

// firstError turns the first problem that is no warning into an error about
// the named argument.
func firstError(argument string, problems []Problem) error {
	for _, p := range problems {
		if !p.Warning {
			return fmt.Errorf("%s: %s", argument, p)
		}
	}
	return nil
}

func sortedByLine(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return a.Line - b.Line })
	return problems
}

// origin says where a piece of a document lies in what the user wrote.
type origin struct {
	// offset is the number of lines above the piece.
	offset int
	// encoded names the piece when its lines do not appear in the user's text.
	encoded string
}

func (o origin) below(lines int) origin {
	o.offset += lines
	return o
}

// place converts problems whose lines count within the piece.
func (o origin) place(problems ...Problem) []Problem {
	placed := make([]Problem, 0, len(problems))
	for _, p := range problems {
		if p.Line > 0 {
			p.Line += o.offset
		}
		if o.encoded != "" {
			p.Line, p.Message = 0, "in "+o.encoded+", "+p.String()
		}
		placed = append(placed, p)
	}
	return placed
}

// nearest returns the candidate that word is most likely a slip for, or "".
func nearest(word string, candidates []string) string {
	if len(word) > 64 {
		return ""
	}
	best, bound := "", min(3, len(word)/3)+1
	for _, candidate := range candidates {
		if d := levenshtein.Distance(word, candidate, nil); d < bound {
			best, bound = candidate, d
		}
	}
	return best
}
