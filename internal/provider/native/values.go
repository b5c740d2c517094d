package native

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/provider/hosting"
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

// memo is what a resource keeps in the engine's private state.
type memo struct {
	// Declared names the arguments of a machine that its configuration set when
	// it was last applied: see machineModel.declared.
	Declared []string `json:"declared,omitempty"`
	// Adopted marks a machine that guestform did not make.
	Adopted bool `json:"adopted,omitempty"`
	// Unready marks a machine whose last boot was waited for in vain.
	Unready bool `json:"unready,omitempty"`
	// Interrupted marks one whose last change did not finish, and Incomplete one
	// that is half made or half deleted. Each refresh finds these out anew.
	Interrupted bool `json:"interrupted,omitempty"`
	Incomplete  bool `json:"incomplete,omitempty"`
	// Unguarded marks one whose filters are not as they should be. So does each refresh.
	Unguarded bool `json:"unguarded,omitempty"`
	// WasRunning says that the interrupted change was to leave an adopted machine running.
	WasRunning bool `json:"was_running,omitempty"`
	// Pin is an image's hold on its base.
	Pin string `json:"pin,omitempty"`
	// StorageID identifies a volume's pool.
	StorageID string `json:"storage_id,omitempty"`
}

const memoKey = "guestform.v1"

// PinIn returns an image's pin, given its private data as the state has it.
func PinIn(private []byte) string {
	var keys map[string][]byte
	var m memo
	// An image without a pin has no such data.
	_ = json.Unmarshal(private, &keys)
	_ = json.Unmarshal(keys[memoKey], &m)
	return m.Pin
}

type privateState interface {
	GetKey(context.Context, string) ([]byte, diag.Diagnostics)
	SetKey(context.Context, string, []byte) diag.Diagnostics
}

// readMemo returns the zero memo where there is none, which errs towards
// leaving things alone.
func readMemo(ctx context.Context, private privateState) (m memo) {
	data, _ := private.GetKey(ctx, memoKey)
	_ = json.Unmarshal(data, &m)
	return m
}

func (m memo) save(ctx context.Context, private privateState) diag.Diagnostics {
	data, _ := json.Marshal(m) // this type always marshals
	return private.SetKey(ctx, memoKey, data)
}

// checked is a validator made of a function.
type checked struct {
	description string
	check       func(string) error
}

func (c checked) Description(context.Context) string         { return c.description }
func (c checked) MarkdownDescription(context.Context) string { return c.description }

func (c checked) ValidateString(_ context.Context, req validator.StringRequest, resp *validator.StringResponse) {
	if !known(req.ConfigValue) {
		return
	}
	if err := c.check(req.ConfigValue.ValueString()); err != nil {
		resp.Diagnostics.AddAttributeError(req.Path, "Invalid "+req.Path.String(), hosting.Sentence(err.Error()))
	}
}

func oneOf[T ~string](choices ...T) validator.String {
	return checked{fmt.Sprintf("one of %q", choices), func(value string) error {
		if !slices.Contains(choices, T(value)) {
			return fmt.Errorf("%q is not known: use one of %q", value, choices)
		}
		return nil
	}}
}

func sizeOfAtLeast(least size.Bytes) []validator.String {
	return []validator.String{checked{"a size with a unit", func(value string) error {
		b, err := size.Parse(value)
		if err == nil && b < least {
			err = fmt.Errorf("%q is less than the least that works, %s: check the unit", value, least)
		}
		return err
	}}}
}

func notEmpty() []validator.String {
	return []validator.String{checked{"not empty", func(value string) error {
		if value == "" {
			return fmt.Errorf("it is empty: give it a value, or leave it out if it is optional")
		}
		return nil
	}}}
}
