package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/guestform/guestform/internal/home"
)

// fileError is a function's failure that the engine is sure to meet as well.
// Without a position, the fault is in the call.
type fileError struct{ Problem }

func (e *fileError) Error() string { return e.Message }

// file gives an unknown for a missing file outside the project, such as a key:
// that says something of this computer, and nothing of the project.
func (c *Config) file(args []cty.Value) (cty.Value, error) {
	path := textOf(args[0])
	name := c.nameOf(home.Expand(path))
	data, err := c.read(name)
	switch {
	case err == nil:
		return cty.StringVal(string(data)).Mark(fromFile(name)), nil
	// A long text, or one of several lines, is content in a path's place, and may be a secret.
	case errors.Is(err, fs.ErrNotExist) && filepath.IsLocal(name) && !strings.HasPrefix(path, "~") && len(name) < 200 && !strings.Contains(name, "\n"):
		return cty.DynamicVal, &fileError{Problem{Kind: MissingFile, Message: fmt.Sprintf("The file %s is not there.", name),
			Fix: "Create it, or correct the path. A relative path starts from the root module; one in another module starts with ${path.module}."}}
	}
	return cty.DynamicVal, nil
}

func (c *Config) fileExists(args []cty.Value) (cty.Value, error) {
	_, err := os.Stat(c.Path(home.Expand(textOf(args[0]))))
	return cty.BoolVal(err == nil), nil
}

func (c *Config) templateFile(args []cty.Value) (cty.Value, error) {
	const maxNesting = 4
	content, err := c.file(args[:1])
	if err != nil || !content.IsKnown() || c.nesting >= maxNesting {
		return cty.DynamicVal, err
	}
	name := c.nameOf(home.Expand(textOf(args[0])))
	expr, diags := hclsyntax.ParseTemplate(c.sources[name], name, hcl.InitialPos)
	const escape = "If the text is meant for the guest's shell, write $${...} and %%{...}."
	if diags.HasErrors() {
		problem := syntaxProblem(BadTemplate, name, diags)
		problem.Fix = "Correct the expression. " + escape
		return cty.DynamicVal, &fileError{problem}
	}
	vars := args[1].AsValueMap()
	for _, ref := range expr.Variables() {
		if _, given := vars[ref.RootName()]; !given {
			return cty.DynamicVal, &fileError{Problem{BadTemplate, positionOf(ref.SourceRange()),
				fmt.Sprintf("The template uses %s, which templatefile() does not give it.", ref.RootName()), "Add it to the second argument of templatefile(). " + escape}}
		}
	}
	c.noteNames(expr)
	c.nesting++
	defer func() { c.nesting-- }()
	value, diags := expr.Value(&hcl.EvalContext{Variables: vars, Functions: c.functions})
	if diags.HasErrors() {
		value = cty.DynamicVal
	}
	return value.WithSameMarks(content), nil
}
