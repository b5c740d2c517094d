package virtshared

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// StylesheetPath is the argument that holds a resource's stylesheet.
const StylesheetPath = "xml.0.xslt"

const transformTimeout = 30 * time.Second

// XMLBlock declares the xml block of the 0.8 line.
func XMLBlock() dialect.Field {
	return dialect.Block(dialect.Fields{"xslt": dialect.String().Same(SameStylesheet).Note("Needs `xsltproc`, as upstream does.")})
}

// SameStylesheet reports whether two stylesheets differ at most in their layout.
func SameStylesheet(a, b string) bool {
	return a == b || withoutLayout(a) == withoutLayout(b)
}

func withoutLayout(text string) string {
	var tokens strings.Builder
	decoder := xml.NewDecoder(strings.NewReader(strings.TrimSpace(text)))
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	for literal := false; ; {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) {
			return tokens.String()
		} else if err != nil {
			return text
		}
		if data, isText := token.(xml.CharData); !isText || literal || len(bytes.TrimSpace(data)) > 0 {
			fmt.Fprintf(&tokens, "%T%q", token, token)
		}
		start, _ := token.(xml.StartElement)
		literal = start.Name.Local == "text"
	}
}

// Transform passes a definition through a stylesheet, which may be blank. The stylesheet
// can read files, but can neither write nor use the network. An error blames xml.xslt.
func Transform(ctx context.Context, stylesheet, definition string) (string, error) {
	if stylesheet = strings.TrimSpace(stylesheet); stylesheet == "" {
		return definition, nil
	}
	dir, err := os.MkdirTemp("", "guestform-xslt-")
	if err != nil {
		return "", fmt.Errorf("cannot run the stylesheet: %w. Check TMPDIR", err)
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "xslt")
	if err := os.WriteFile(file, []byte(stylesheet), 0o600); err != nil {
		return "", fmt.Errorf("cannot run the stylesheet: %w. Check TMPDIR", err)
	}

	bounded, cancel := context.WithTimeout(ctx, transformTimeout)
	defer cancel()
	var complaints strings.Builder
	cmd := exec.CommandContext(bounded, "xsltproc", "--nonet", "--nowrite", "--nomkdir", file, "-")
	cmd.Stdin, cmd.Stderr = strings.NewReader(definition), &complaints
	out, err := cmd.Output()
	switch want, got := rootOf(definition), rootOf(string(out)); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return "", machine.Argf(StylesheetPath, "xml.xslt needs the program xsltproc, which is not on PATH: install it (the package is xsltproc or libxslt)")
	case bounded.Err() != nil:
		return "", machine.Argf(StylesheetPath, "xml.xslt did not end within %s: look for a template that calls itself", transformTimeout)
	case err != nil:
		lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(complaints.String(), file, "xslt")), "\n")
		return "", machine.Argf(StylesheetPath, "xsltproc rejects xml.xslt: correct the stylesheet.\n%s", cmp.Or(strings.Join(lines[:min(len(lines), 6)], "\n"), err.Error()))
	case got != want:
		return "", machine.Argf(StylesheetPath, `xml.xslt does not give one <%s> element: it needs a template that matches "node()|@*" and copies what the others leave alone`, want)
	}
	return string(out), nil
}

// rootOf returns the name of a document's element, or "" unless it is well-formed and has just one.
func rootOf(document string) (name string) {
	decoder := xml.NewDecoder(strings.NewReader(document))
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return name
		} else if err != nil {
			return ""
		}
		if start, ok := token.(xml.StartElement); ok {
			if name != "" || decoder.Skip() != nil {
				return ""
			}
			name = start.Name.Local
		}
	}
}
