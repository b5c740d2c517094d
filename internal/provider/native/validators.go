package native

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/size"
)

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
