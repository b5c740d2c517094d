package project

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// MaxFileSize bounds each file that is read.
const MaxFileSize = 16 << 20

// ReadFile reads a regular file of at most MaxFileSize, without its byte order mark.
func ReadFile(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	case info.Size() > MaxFileSize:
		return nil, &fs.PathError{Op: "read", Path: path, Err: fmt.Errorf("larger than %d MiB", MaxFileSize>>20)}
	}
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// Path returns where the file with this name in a Position is.
func (c *Config) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.Dir, filepath.FromSlash(name))
}

// nameOf is the reverse of Path.
func (c *Config) nameOf(path string) string {
	if rel, err := filepath.Rel(c.Dir, c.Path(path)); err == nil {
		path = rel
	}
	return filepath.ToSlash(path)
}

func (c *Config) read(name string) ([]byte, error) {
	if data, ok := c.sources[name]; ok {
		return data, nil
	}
	data, err := ReadFile(c.Path(name))
	if err == nil {
		c.sources[name] = data
	}
	return data, err
}

// parseFile returns nil for a file that cannot be understood, and reports why.
func (c *Config) parseFile(name string) *hclsyntax.Body {
	data, err := c.read(name)
	if err != nil {
		c.report(Problem{MissingFile, Position{name, 1}, fmt.Sprintf("The file cannot be read: %v.", errors.Unwrap(err)), "Make it readable, or remove it."})
		return nil
	}
	body, mended, problems := parseSource(name, data)
	c.sources[name] = mended
	for _, p := range problems {
		c.report(p)
	}
	return body
}

// Parse reads a configuration or variables file, in either syntax, as a tree of
// the native one. It returns nil if the file cannot be understood.
func Parse(name string, data []byte) *hclsyntax.Body {
	body, _, _ := parseSource(name, data)
	return body
}

// parseSource mends the damage of a paste as it reports it, so that the rest of
// the file can be judged in the same run. Lines keep their numbers.
func parseSource(name string, data []byte) (body *hclsyntax.Body, mended []byte, problems []Problem) {
	parse := func() (*hclsyntax.Body, hcl.Diagnostics) {
		written, diags := ParseAsWritten(name, data)
		if native, ok := written.(*hclsyntax.Body); ok || diags.HasErrors() {
			return native, diags
		}
		return restateJSON(name, written)
	}
	body, diags := parse()
	const maxRepairs = 50
	for diags.HasErrors() && len(problems) < maxRepairs {
		repaired, problem := repair(name, data)
		if repaired == nil {
			break
		}
		data, problems = repaired, append(problems, problem)
		body, diags = parse()
	}
	if diags.HasErrors() {
		return nil, data, append(problems, syntaxProblem(Syntax, name, diags))
	}
	return body, data, problems
}

// syntaxProblem describes the first error. The later ones are mostly its echoes.
func syntaxProblem(kind ProblemKind, name string, diags hcl.Diagnostics) Problem {
	var first *hcl.Diagnostic
	errors.As(diags.Errs()[0], &first)
	p := Problem{Kind: kind, At: Position{name, 1}, Message: strings.TrimSuffix(first.Summary, ".") + ".", Fix: first.Detail}
	if first.Subject != nil {
		p.At.Line = max(first.Subject.Start.Line, 1)
	}
	// JSON's errors quote the text, which may be a secret.
	if p.Fix == "" || strings.HasSuffix(name, ".json") {
		p.Fix = "Correct the syntax on this line, or on the one before."
	}
	return p
}

// repair mends the first stray character, if it is one that pasting leaves.
func repair(name string, data []byte) ([]byte, Problem) {
	tokens, _ := hclsyntax.LexConfig(data, name, hcl.InitialPos)
	for i, token := range tokens {
		if token.Type != hclsyntax.TokenInvalid {
			continue
		}
		at, start := positionOf(token.Range), token.Range.Start.Byte
		switch r, _ := utf8.DecodeRune(token.Bytes); {
		case isOddSpace(r):
			mended, count := withPlainSpaces(data, tokens[i:])
			return mended, Problem{PastedCharacter, at,
				fmt.Sprintf("This line has a non-breaking or invisible space (%U), as text copied from a web page often does. The file has %d.", r, count),
				"Replace each with an ordinary space."}
		case r == '“' || r == '”':
			return editLine(data, start, strings.NewReplacer("“", `"`, "”", `"`).Replace),
				Problem{PastedCharacter, at, "This line has typographic quotation marks, as text copied from a web page often does.", `Replace each with a straight ".`}
		case bytes.HasPrefix(data[start:], []byte(`\"`)):
			return editLine(data, start, unescapeExpressions), Problem{EscapedQuote, at, `A quotation mark is escaped inside ${...}, where the text is an expression and not a string.`, `Remove the backslashes: write "${f("x")}".`}
		}
		break
	}
	return nil, Problem{}
}

// unescapeExpressions drops the backslash of each \" inside ${...} and %{...}.
func unescapeExpressions(line string) string {
	var out []byte
	depth := 0
	for i := range len(line) {
		switch {
		case line[i] == '{' && (depth > 0 || i > 0 && (line[i-1] == '$' || line[i-1] == '%')):
			depth++
		case line[i] == '}' && depth > 0:
			depth--
		case depth > 0 && strings.HasPrefix(line[i:], `\"`):
			continue
		}
		out = append(out, line[i])
	}
	return string(out)
}

func isOddSpace(r rune) bool {
	return r > unicode.MaxASCII && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
}

// withPlainSpaces leaves strings and comments as they are.
func withPlainSpaces(data []byte, tokens hclsyntax.Tokens) (mended []byte, count int) {
	done := 0
	for _, token := range tokens {
		if r, width := utf8.DecodeRune(token.Bytes); token.Type == hclsyntax.TokenInvalid && isOddSpace(r) {
			mended = append(append(mended, data[done:token.Range.Start.Byte]...), ' ')
			done, count = token.Range.Start.Byte+width, count+1
		}
	}
	return append(mended, data[done:]...), count
}

// editLine rewrites the line around an offset, and returns nil if that changes nothing.
func editLine(data []byte, offset int, edit func(string) string) []byte {
	start := bytes.LastIndexByte(data[:offset], '\n') + 1
	line, _, _ := strings.Cut(string(data[start:]), "\n")
	edited := edit(line)
	if edited == line {
		return nil
	}
	return []byte(string(data[:start]) + edited + string(data[start+len(line):]))
}
