// Package project reads a project's files, and writes those of a new one.
package project

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Module is what guestform must know of a root module before the engine runs.
type Module struct {
	// Files are the names of the configuration files.
	Files     []string
	Variables []Variable
	// Hosted says that a cloud block or the remote backend may run the engine
	// on another computer.
	Hosted bool
	// Backend says that the module has a backend or cloud block.
	Backend bool
	// Encrypted says that the module has OpenTofu's encryption block.
	Encrypted bool
	// Configures says that the module, or one that it calls, may have a provider block.
	Configures bool
}

// Variable is an input variable.
type Variable struct {
	Name, Description              string
	Required, Sensitive, Ephemeral bool
}

// Load reads the ConfigFiles of dir, and evaluates nothing. What does not parse
// is skipped: the engine reports it.
func Load(dir string, tofu bool) (Module, error) {
	files, err := ConfigFiles(dir, tofu)
	m := Module{Files: files}
	for _, name := range files {
		for _, block := range blocks(parse(filepath.Join(dir, name)),
			hcl.BlockHeaderSchema{Type: "terraform"}, hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}},
			hcl.BlockHeaderSchema{Type: "provider", LabelNames: []string{"name"}}, hcl.BlockHeaderSchema{Type: "module", LabelNames: []string{"name"}}) {
			switch block.Type {
			case "variable":
				m.addVariable(block)
			case "terraform":
				m.addSettings(block)
			default:
				m.Configures = true
			}
		}
	}
	return m, err
}

// ConfigFiles lists a module's files in the order that they apply: overrides last.
// With tofu, .tofu files count, and hide the .tf files of the same name.
func ConfigFiles(dir string, tofu bool) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var plain, overrides []string
	for _, entry := range entries {
		name := entry.Name()
		base := strings.TrimSuffix(name, ".json")
		stem, ext := strings.TrimSuffix(base, filepath.Ext(base)), filepath.Ext(base)
		twin := stem + ".tofu" + name[len(base):]
		hidden := tofu && slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == twin })
		switch counts := ext == ".tf" && !hidden || ext == ".tofu" && tofu; {
		case !counts || entry.IsDir() || strings.HasPrefix(name, "."):
		case isOverride(name):
			overrides = append(overrides, name)
		default:
			plain = append(plain, name)
		}
	}
	return append(plain, overrides...), err
}

func isOverride(name string) bool {
	base := strings.TrimSuffix(name, ".json")
	return strings.HasSuffix("_"+strings.TrimSuffix(base, filepath.Ext(base)), "_override")
}

func (m *Module) addSettings(settings *hcl.Block) {
	for _, block := range blocks(settings.Body, hcl.BlockHeaderSchema{Type: "cloud"}, hcl.BlockHeaderSchema{Type: "encryption"},
		hcl.BlockHeaderSchema{Type: "backend", LabelNames: []string{"type"}}) {
		if block.Type == "encryption" {
			m.Encrypted = true
		} else {
			m.Backend, m.Hosted = true, block.Type == "cloud" || block.Labels[0] == "remote"
		}
	}
}

func (m *Module) addVariable(block *hcl.Block) {
	i := slices.IndexFunc(m.Variables, func(v Variable) bool { return v.Name == block.Labels[0] })
	if i < 0 {
		i = len(m.Variables)
		m.Variables = append(m.Variables, Variable{Name: block.Labels[0], Required: true})
	}
	v := &m.Variables[i]
	content, _, _ := block.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{
		{Name: "default"}, {Name: "description"}, {Name: "sensitive"}, {Name: "ephemeral"},
	}})
	if content.Attributes["default"] != nil {
		v.Required = false
	}
	if value, ok := constant(content.Attributes["description"], cty.String); ok {
		v.Description = value.AsString()
	}
	if value, ok := constant(content.Attributes["sensitive"], cty.Bool); ok {
		v.Sensitive = value.True()
	}
	if value, ok := constant(content.Attributes["ephemeral"], cty.Bool); ok {
		v.Ephemeral = value.True()
	}
}

func parse(path string) hcl.Body {
	data, err := os.ReadFile(path)
	if err != nil {
		return hcl.EmptyBody()
	}
	body, _ := ParseAsWritten(path, bytes.TrimPrefix(data, []byte("\ufeff")))
	return body
}

// ParseAsWritten parses a file in the syntax that its name stands for. Unlike
// Parse it mends and restates nothing, so its ranges are fit for editing.
func ParseAsWritten(name string, data []byte) (hcl.Body, hcl.Diagnostics) {
	if strings.HasSuffix(name, ".json") {
		file, diags := json.Parse(data, name)
		return file.Body, diags
	}
	file, diags := hclsyntax.ParseConfig(data, name, hcl.InitialPos)
	return file.Body, diags
}

func blocks(body hcl.Body, wanted ...hcl.BlockHeaderSchema) hcl.Blocks {
	content, _, _ := body.PartialContent(&hcl.BodySchema{Blocks: wanted})
	return content.Blocks
}

func constant(attr *hcl.Attribute, want cty.Type) (cty.Value, bool) {
	if attr == nil {
		return cty.NilVal, false
	}
	value, diags := attr.Expr.Value(nil)
	if diags.HasErrors() {
		return cty.NilVal, false
	}
	value, err := convert.Convert(value, want)
	return value, err == nil && value.IsKnown() && !value.IsNull()
}

// NamesIn returns the steps of a traversal that are not indexes.
func NamesIn(traversal hcl.Traversal) (names []string) {
	for _, step := range traversal {
		switch step := step.(type) {
		case hcl.TraverseRoot:
			names = append(names, step.Name)
		case hcl.TraverseAttr:
			names = append(names, step.Name)
		}
	}
	return names
}
