package dialect

import (
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// forSDK returns the schema that the hooks see.
func (f Fields) forSDK() map[string]*schema.Schema {
	all := make(map[string]*schema.Schema, len(f))
	for name, field := range f {
		s := field.sdk
		if field.fields != nil {
			s.Elem = &schema.Resource{Schema: field.fields.forSDK()}
		}
		if s.Default != nil {
			s.Computed = false
		}
		all[name] = &s
	}
	return all
}

// Schema returns the schema that the engine sees.
func (r *Resource) Schema() *tfprotov6.Schema {
	fields, framework := r.Fields, r.Framework || r.Plain != nil
	if !framework {
		fields = Fields{"id": String().Computed()}.And(fields)
	}
	block := fields.block(framework)
	if t := r.Timeouts; t != nil {
		limits := Fields{}
		for name, limit := range map[string]*time.Duration{"create": t.Create, "read": t.Read, "update": t.Update, "delete": t.Delete, "default": t.Default} {
			if limit != nil {
				limits[name] = String()
			}
		}
		block.BlockTypes = append(block.BlockTypes, &tfprotov6.SchemaNestedBlock{
			TypeName: "timeouts", Nesting: tfprotov6.SchemaNestedBlockNestingModeSingle, Block: limits.block(false),
		})
	}
	return &tfprotov6.Schema{Version: int64(r.Version), Block: block}
}

// Schema returns that of the provider block.
func (p *Provider) Schema() *tfprotov6.Schema { return &tfprotov6.Schema{Block: p.Fields.block(false)} }

func (f Field) isBlock() bool {
	return f.fields != nil && f.sdk.ConfigMode != schema.SchemaConfigModeAttr && f.Facts().Argument
}

func (f Fields) block(framework bool) *tfprotov6.SchemaBlock {
	block := &tfprotov6.SchemaBlock{}
	for _, name := range f.Names() {
		field, s := f[name], f[name].sdk
		if !field.isBlock() {
			block.Attributes = append(block.Attributes, field.attribute(name, framework))
			continue
		}
		nested := &tfprotov6.SchemaNestedBlock{
			TypeName: name, Block: field.fields.block(framework), Nesting: tfprotov6.SchemaNestedBlockNestingModeList, MaxItems: int64(s.MaxItems),
		}
		if s.Type == schema.TypeSet {
			nested.Nesting = tfprotov6.SchemaNestedBlockNestingModeSet
		}
		if s.Required {
			nested.MinItems = int64(max(s.MinItems, 1))
		}
		block.BlockTypes = append(block.BlockTypes, nested)
	}
	return block
}

func (f Field) attribute(name string, framework bool) *tfprotov6.SchemaAttribute {
	s := f.sdk
	a := &tfprotov6.SchemaAttribute{
		Name: name, Required: s.Required, Optional: s.Optional, Computed: s.Computed || framework && s.Default != nil, Sensitive: s.Sensitive,
	}
	switch {
	case f.nested:
		a.NestedType = &tfprotov6.SchemaObject{Attributes: f.fields.block(framework).Attributes, Nesting: tfprotov6.SchemaObjectNestingModeList}
		if f.single {
			a.NestedType.Nesting = tfprotov6.SchemaObjectNestingModeSingle
		}
	case f.fields != nil:
		a.Type = collectionType(s.Type, f.fields.block(framework).ValueType())
	default:
		a.Type = typeOf(&s)
	}
	return a
}

func typeOf(s *schema.Schema) tftypes.Type {
	if element, ok := s.Elem.(*schema.Schema); ok {
		return collectionType(s.Type, typeOf(element))
	}
	switch s.Type {
	case schema.TypeBool:
		return tftypes.Bool
	case schema.TypeInt, schema.TypeFloat:
		return tftypes.Number
	}
	return tftypes.String
}

func collectionType(kind schema.ValueType, element tftypes.Type) tftypes.Type {
	switch kind {
	case schema.TypeSet:
		return tftypes.Set{ElementType: element}
	case schema.TypeMap:
		return tftypes.Map{ElementType: element}
	}
	return tftypes.List{ElementType: element}
}

// pathTo returns as much of a dotted path as an engine can point at.
func (f Fields) pathTo(dotted string) *tftypes.AttributePath {
	path, indexed := tftypes.NewAttributePath(), true
	for step := range strings.SplitSeq(dotted, ".") {
		if i, err := strconv.Atoi(step); err == nil && !indexed {
			path, indexed = path.WithElementKeyInt(i), true
			continue
		}
		field, ok := f[step]
		if !ok {
			break
		} else if !indexed {
			path = path.WithElementKeyInt(0)
		}
		if path, f, indexed = path.WithAttributeName(step), field.fields, field.single; !field.isBlock() || field.sdk.Type == schema.TypeSet {
			break
		}
	}
	if len(path.Steps()) == 0 {
		return nil
	}
	return path
}
