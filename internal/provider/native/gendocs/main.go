// Gendocs writes docs/resources.md from the provider's schema. Run it from the
// repository's root, as `make docs` does.
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/provider/native"
)

// template has the page's prose, and a line "{{NAME}}" where each schema goes.
//
//go:embed resources.md.in
var template string

func main() {
	text, err := page()
	if err == nil {
		err = os.WriteFile("docs/resources.md", []byte(text), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func page() (string, error) {
	server := providerserver.NewProtocol6(native.New(hosting.Options{}))()
	schemas, err := server.GetProviderSchema(context.Background(), &tfprotov6.GetProviderSchemaRequest{})
	if err != nil {
		return "", err
	}
	schemas.ResourceSchemas["provider"] = schemas.Provider
	for name, schema := range schemas.DataSourceSchemas {
		schemas.ResourceSchemas["data."+name] = schema
	}
	text := template
	for name, schema := range schemas.ResourceSchemas {
		slot := "{{" + name + "}}\n"
		if !strings.Contains(text, slot) {
			return "", fmt.Errorf("resources.md.in has no line %s", slot)
		}
		text = strings.Replace(text, slot, section(schema.Block), 1)
	}
	return text, nil
}

func section(block *tfprotov6.SchemaBlock) string {
	text := block.Description + "\n"
	for _, part := range []struct {
		heading string
		output  bool
	}{{"Argument", false}, {"Output", true}} {
		attributes := slices.DeleteFunc(slices.Clone(block.Attributes), func(a *tfprotov6.SchemaAttribute) bool {
			return (!a.Required && !a.Optional) != part.output
		})
		if len(attributes) > 0 {
			text += "\n| " + part.heading + " | Type | Meaning |\n|---|---|---|\n" + rows("", attributes)
		}
	}
	return text
}

// rows lists the required attributes first, and the rest by name.
func rows(prefix string, attributes []*tfprotov6.SchemaAttribute) (text string) {
	for _, required := range []bool{true, false} {
		for _, a := range attributes {
			if a.Required != required {
				continue
			}
			kind := typeName(a.ValueType())
			if required {
				kind += ", required"
			}
			text += fmt.Sprintf("| `%s%s` | %s | %s |\n", prefix, a.Name, kind, a.Description)
			if a.NestedType != nil {
				step := "[*]."
				if a.NestedType.Nesting == tfprotov6.SchemaObjectNestingModeSingle {
					step = "."
				}
				text += rows(prefix+a.Name+step, a.NestedType.Attributes)
			}
		}
	}
	return text
}

func typeName(t tftypes.Type) string {
	switch t := t.(type) {
	case tftypes.List:
		return "list of " + typeName(t.ElementType) + "s"
	case tftypes.Set:
		return "set of " + typeName(t.ElementType) + "s"
	case tftypes.Map:
		return "map of " + typeName(t.ElementType) + "s"
	case tftypes.Object:
		return "object"
	}
	return strings.ToLower(strings.TrimPrefix(t.String(), "tftypes."))
}
