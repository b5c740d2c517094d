package project

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/guestform/guestform/internal/owner"
)

// Config is a project as far as it can be evaluated without an engine, a
// provider or a state. What depends on one of those is unknown. A Config and its
// values are for one goroutine.
type Config struct {
	// Dir is the root module's folder, as an absolute path.
	Dir string
	// Resources are the instances of the resources and data sources of every module.
	Resources []*Resource
	// Providers are the provider blocks, and the defaults that resources use without one.
	Providers []*Provider
	// Imports are the instances of the root module's import blocks.
	Imports []Import
	// Problems are what the engine would refuse in the files.
	Problems []Problem

	root      *module
	workspace string
	tofu      bool
	sources   map[string][]byte
	modules   map[string]*module
	installed map[string]string
	functions map[string]function.Function
	// selected holds every name that follows a dot in some expression.
	selected map[string]bool
	// room is how many more instances may be made, and nesting how many
	// templates are being rendered.
	room, nesting int
}

// maxInstances bounds a project's instances. A count or for_each that would
// pass it is unknown.
const maxInstances = 20_000

// Position is a place in a file. File is relative to the project, with slashes.
type Position struct {
	File string
	Line int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

func positionOf(r hcl.Range) Position { return Position{r.Filename, r.Start.Line} }

// ProblemKind sorts problems.
type ProblemKind string

// The kinds of problem.
const (
	Syntax           ProblemKind = "syntax"
	PastedCharacter  ProblemKind = "pasted-character"
	EscapedQuote     ProblemKind = "escaped-quote"
	Undeclared       ProblemKind = "undeclared"
	TfvarsExpression ProblemKind = "tfvars-expression"
	MissingFile      ProblemKind = "missing-file"
	VariableType     ProblemKind = "variable-type"
	BadTemplate      ProblemKind = "template"
)

// Problem is a fault in a project's files. It quotes no value.
type Problem struct {
	Kind         ProblemKind
	At           Position
	Message, Fix string
}

func (c *Config) report(p Problem) {
	if !slices.Contains(c.Problems, p) {
		c.Problems = append(c.Problems, p)
	}
}

// Input is one -var or -var-file.
type Input struct {
	// File is the path of a -var-file. Without it, Assignment is a NAME=VALUE.
	File, Assignment string
}

// Evaluate reads the project in dir, with the modules that it calls from local
// paths or that an init has installed. Variables take their values as in the
// engine: from defaults, TF_VAR_, the automatic files, and then inputs. It fails
// only if dir or an input cannot be used.
func Evaluate(dir string, inputs ...Input) (*Config, error) {
	return EvaluateAs(!strings.HasPrefix(filepath.Base(os.Getenv("GUESTFORM_ENGINE")), "terraform"), dir, inputs...)
}

// EvaluateAs is Evaluate for a caller that knows whether the engine is OpenTofu.
func EvaluateAs(tofu bool, dir string, inputs ...Input) (*Config, error) {
	c, err := load(tofu, dir)
	if err != nil {
		return nil, err
	}
	root := newInstance(c, c.root)
	if root.given, err = c.rootValues(root, inputs); err != nil {
		return nil, err
	}
	root.collect()
	root.collectImports()
	c.chooseDialects()
	slices.SortStableFunc(c.Problems, func(a, b Problem) int {
		return cmp.Or(strings.Compare(a.At.File, b.At.File), a.At.Line-b.At.Line)
	})
	return c, nil
}

// load reads the modules.
func load(tofu bool, dir string) (*Config, error) {
	abs, err := filepath.Abs(dir)
	if err == nil {
		// The engine's ".." starts from the real folder.
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err == nil {
		_, err = os.ReadDir(abs)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the folder %s: %w", dir, err)
	}
	c := &Config{
		Dir: abs, workspace: "default", tofu: tofu,
		sources: map[string][]byte{}, modules: map[string]*module{}, selected: map[string]bool{}, room: maxInstances,
	}
	if p, err := owner.OpenProject(abs); err == nil {
		c.workspace = p.Workspace
	}
	c.functions, c.installed = c.functionTable(), c.installedModules()
	c.root = c.loadModule(".", "")
	return c, nil
}

// AddressOf returns the address, as the engine spells it, of the one instance of
// resourceType whose name argument evaluates to name. It finds nothing if several
// do, or if the instance's key cannot be known.
func AddressOf(dir, resourceType, name string) (address string, found bool) {
	c, err := Evaluate(dir)
	if err != nil {
		return "", false
	}
	return c.AddressOf(resourceType, name)
}

// AddressOf is the function AddressOf for a project that is already evaluated.
func (c *Config) AddressOf(resourceType, name string) (address string, found bool) {
	var matches []*Resource
	for _, r := range c.Managed(resourceType) {
		if text, ok := r.Get("name").Text(); ok && text == name {
			matches = append(matches, r)
		}
	}
	if len(matches) != 1 || !matches[0].Exact {
		return "", false
	}
	return matches[0].Address, true
}

// Managed returns the instances of the resources, not data sources, of these types.
func (c *Config) Managed(types ...string) []*Resource {
	return slices.DeleteFunc(slices.Clone(c.Resources), func(r *Resource) bool { return r.Data || !slices.Contains(types, r.Type) })
}

// Files returns the files that went into the evaluation.
func (c *Config) Files() []string {
	var names []string
	for name := range c.sources {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}
