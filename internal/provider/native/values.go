package native

import (
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/reconcile"
	"github.com/guestform/guestform/internal/size"
)

// known reports whether v is set to a value that can be read.
func known(v attr.Value) bool { return !v.IsNull() && !v.IsUnknown() }

// wholly reports whether nothing inside v is unknown.
func wholly(v attr.Value) bool {
	if v.IsNull() {
		return true
	}
	raw, err := v.ToTerraformValue(context.Background())
	return err == nil && raw.IsFullyKnown()
}

// or returns v, or fallback if v is null.
func or[V attr.Value](v, fallback V) V {
	if v.IsNull() {
		return fallback
	}
	return v
}

// orIfUnknown returns v, or fallback if v is unknown.
func orIfUnknown[V attr.Value](v, fallback V) V {
	if v.IsUnknown() {
		return fallback
	}
	return v
}

// text returns s as a value, null if it is empty.
func text(s string) types.String {
	if s == "" {
		return types.StringNull()
	}
	return types.StringValue(s)
}

// respelt returns old if next says the same, so that a spelling is never a change.
func respelt(old, next types.String, same func(a, b string) bool) types.String {
	if known(old) && known(next) && same(old.ValueString(), next.ValueString()) {
		return old
	}
	return next
}

// sameBy makes a comparison out of a parser.
func sameBy[T comparable](parse func(string) (T, error)) func(a, b string) bool {
	return func(a, b string) bool {
		x, errX := parse(a)
		y, errY := parse(b)
		return errX == nil && errY == nil && x == y
	}
}

func sameSize(a, b string) bool { return sameBy(size.Parse)(a, b) }

// sizeText returns the value for b, spelt as old if that is the same size.
func sizeText(old types.String, b size.Bytes) types.String {
	return respelt(old, types.StringValue(b.String()), sameSize)
}

// diskSizeText is sizeText for a disk, which its storage may have rounded up.
func diskSizeText(old types.String, b size.Bytes) types.String {
	if known(old) && reconcile.Fulfils(b, sizeOf(old)) {
		return old
	}
	return text(b.String())
}

// sizeOf returns 0 for a value that is null, unknown or malformed.
func sizeOf(v types.String) size.Bytes {
	b, _ := size.Parse(v.ValueString())
	return b
}

// stringsIn returns the elements that are known.
func stringsIn(elements []attr.Value) []string {
	var out []string
	for _, element := range elements {
		if s, ok := element.(types.String); ok && known(s) {
			out = append(out, s.ValueString())
		}
	}
	return out
}

func stringValues[T any](items []T) []attr.Value {
	values := make([]attr.Value, len(items))
	for i, item := range items {
		values[i] = types.StringValue(fmt.Sprint(item))
	}
	return values
}

func listOf[T any](items []T) types.List {
	return types.ListValueMust(types.StringType, stringValues(items))
}

func mapOf(items map[string]string) types.Map {
	values := map[string]attr.Value{}
	for key, item := range items {
		values[key] = types.StringValue(item)
	}
	return types.MapValueMust(types.StringType, values)
}

// field returns an attribute of an object: null if the object is, and so unknown.
func field(object types.Object, name string) types.String {
	if object.IsUnknown() {
		return types.StringUnknown()
	}
	value, _ := object.Attributes()[name].(types.String)
	return value
}

// forgetUnknown turns what is still unknown into null. The state of a resource
// whose creation failed must be saved, and can hold no unknowns.
func forgetUnknown(state *tfsdk.State) {
	if state.Raw.IsFullyKnown() {
		return
	}
	state.Raw, _ = tftypes.Transform(state.Raw, func(_ *tftypes.AttributePath, v tftypes.Value) (tftypes.Value, error) {
		if !v.IsKnown() {
			return tftypes.NewValue(v.Type(), nil), nil
		}
		return v, nil
	})
}
