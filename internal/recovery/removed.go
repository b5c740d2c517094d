package recovery

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"

	"github.com/guestform/guestform/internal/project"
)

// wholeModule is the sort of a removed block that is about all that a module has.
const wholeModule = "module"

// Removed returns the sorts of object that the removed blocks of the project in dir
// are about. A plan shows no such block for something that the state lacks.
func Removed(dir string) (sorts []string, _ error) {
	config, err := project.Evaluate(dir)
	if err != nil {
		return nil, err
	}
	// The engine has just planned with these files, so their faults need no report.
	for _, name := range config.Files() {
		var file *hcl.File
		data, _ := project.ReadFile(config.Path(name))
		if base, isJSON := strings.CutSuffix(name, ".json"); !strings.HasSuffix(base, ".tf") && !strings.HasSuffix(base, ".tofu") {
			continue
		} else if isJSON {
			file, _ = hcljson.Parse(data, name)
		} else {
			file, _ = hclsyntax.ParseConfig(data, name, hcl.InitialPos)
		}
		content, _, _ := file.Body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "removed"}}})
		for _, block := range content.Blocks {
			args, _, _ := block.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "from"}}})
			if from := args.Attributes["from"]; from != nil {
				sorts = append(sorts, sortOf(from.Expr))
			}
		}
	}
	return sorts, nil
}

// sortOf returns the resource type in an address, without the prefix of ours.
func sortOf(address hcl.Expression) string {
	steps, _ := hcl.AbsTraversalForExpr(address)
	names := project.NamesIn(steps)
	if len(names) < 2 {
		return wholeModule
	}
	return strings.TrimPrefix(names[len(names)-2], "guestform_")
}
