package native

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// machineLayout ties machineModel to its schema. The framework's Get and Set work that
// out anew at each call, and compile a regular expression for each field as they do.
type machineLayout struct {
	schema schema.Schema
	object tftypes.Type
	// names and types are in the order of the model's fields.
	names []string
	types []attr.Type
}

var layout = sync.OnceValue(func() (l machineLayout) {
	var described resource.SchemaResponse
	new(machineResource).Schema(context.Background(), resource.SchemaRequest{}, &described)
	l.schema, l.object = described.Schema, described.Schema.Type().TerraformType(context.Background())
	for field := range reflect.TypeFor[machineModel]().Fields() {
		name := field.Tag.Get("tfsdk")
		l.names, l.types = append(l.names, name), append(l.types, l.schema.Attributes[name].GetType())
	}
	return l
})

// machineIn returns the model of a configuration, plan or state. That of null is the zero model.
func machineIn(ctx context.Context, diags *diag.Diagnostics, raw tftypes.Value) (m machineModel) {
	if raw.IsNull() {
		return m
	}
	var attributes map[string]tftypes.Value
	l, err := layout(), raw.As(&attributes)
	for i := 0; err == nil && i < len(l.names); i++ {
		var value attr.Value
		if value, err = l.types[i].ValueFromTerraform(ctx, attributes[l.names[i]]); err == nil {
			reflect.ValueOf(&m).Elem().Field(i).Set(reflect.ValueOf(value))
		}
	}
	fail(diags, "Cannot read a machine's values", err)
	return m
}

// store makes m the content of a plan or state.
func (m machineModel) store(ctx context.Context, diags *diag.Diagnostics, raw *tftypes.Value) {
	l, fields := layout(), reflect.ValueOf(m)
	attributes := make(map[string]tftypes.Value, len(l.names))
	for i, name := range l.names {
		value, _ := reflect.TypeAssert[attr.Value](fields.Field(i))
		var err error
		if attributes[name], err = value.ToTerraformValue(ctx); err != nil {
			fail(diags, "Cannot write a machine's values", fmt.Errorf("%s: %w", name, err))
			return
		}
	}
	*raw = tftypes.NewValue(l.object, attributes)
}
