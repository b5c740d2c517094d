package dialect

import (
	"context"
	"fmt"
	"reflect"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// This file has the refresh, and the plan without changes, of a type that does those without
// the SDK. That builds the whole schema anew for each call, and walks it many times.

// State is what a hook stores a resource in. The SDK's ResourceData is one.
type State interface {
	Get(name string) any
	Set(name string, value any) error
	SetId(id string)
}

// draft is the State of a refresh.
type draft struct {
	fields     Fields
	attributes map[string]any
}

func (d draft) Get(name string) any { return d.attributes[name] }

func (d draft) SetId(id string) { d.attributes["id"] = id } //nolint:revive,staticcheck // the SDK's spelling

func (d draft) Set(name string, value any) error {
	field, declared := d.fields[name]
	if !declared {
		return fmt.Errorf("there is no attribute %s", name)
	}
	d.attributes[name] = field.stored(value)
	return nil
}

// stored returns a value as the SDK would keep it: as a tree with zero for all that is null.
func (f Field) stored(value any) any {
	switch from := reflect.ValueOf(value); f.sdk.Type {
	case schema.TypeList, schema.TypeSet:
		list := []any{}
		for i := 0; from.Kind() == reflect.Slice && i < from.Len(); i++ {
			list = append(list, f.storedElement(from.Index(i).Interface()))
		}
		return list
	case schema.TypeMap:
		object := map[string]any{}
		if from.Kind() == reflect.Map {
			for key, element := range from.Seq2() {
				object[key.String()] = f.storedElement(element.Interface())
			}
		}
		return object
	case schema.TypeString:
		return textOf(value)
	}
	if textOf(value) != "" {
		return value
	} else if f.sdk.Type == schema.TypeBool {
		return false
	}
	return 0
}

func (f Field) storedElement(value any) any {
	if element, plain := f.sdk.Elem.(*schema.Schema); plain {
		return Field{sdk: *element}.stored(value)
	}
	given, object := Tree{value}.Attributes(), make(map[string]any, len(f.fields))
	for name, field := range f.fields {
		object[name] = field.stored(given[name])
	}
	return object
}

// redraft returns the state that Refresh leaves.
func (c *Call) redraft(ctx context.Context) (Tree, error) {
	d := draft{c.Fields, c.Prior().Copy()}
	for name, field := range c.Fields {
		if value := d.attributes[name]; value != nil {
			d.attributes[name] = field.stored(value)
		}
	}
	return Tree{d.attributes}, c.Refresh(ctx, c, d)
}

// fillDefaults gives each argument its default, at every depth, where object has null.
func (f Fields) fillDefaults(object map[string]any) {
	for name, value := range object {
		if field := f[name]; value == nil {
			object[name] = field.sdk.Default
		} else if field.fields != nil {
			for _, block := range elementsOf(value) {
				field.fields.fillDefaults(Tree{block}.Attributes())
			}
		}
	}
}

// planUnchanged returns nil unless the type Settles, and finds nothing to do in the engine's proposal.
func (c *Call) planUnchanged(req *tfprotov6.PlanResourceChangeRequest, prior, config map[string]any) *tfprotov6.PlanResourceChangeResponse {
	if !c.Settles || prior == nil || config == nil || c.Private.Unfinished || c.Private.Incomplete {
		return nil
	}
	c.Change = Change{Prior: prior, Config: config, Planned: c.tree(req.ProposedNewState)}
	c.Fields.fillDefaults(c.Change.Planned)
	c.name(FromTree(prior), c.Prior().Get("id").Text())
	said := len(c.diags)
	if replace, err := c.Rewrite(c); err != nil || len(replace) > 0 || c.failed() || !c.Planned().Equal(c.Prior()) {
		c.diags = c.diags[:said]
		return nil
	}
	return &tfprotov6.PlanResourceChangeResponse{
		PlannedState: req.PriorState, PlannedPrivate: req.PriorPrivate,
		UnsafeToUseLegacyTypeSystem: true, //nolint:staticcheck // the SDK's values need it
	}
}
