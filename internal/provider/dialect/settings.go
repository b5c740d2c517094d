package dialect

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/hypervisor"
)

// Settings returns a provider block, given as JSON, with its defaults and environment
// variables filled in.
func (p *Provider) Settings(block []byte) (Values, error) {
	object, _ := decodeObject(block) // a block that is missing has no arguments
	if object == nil {
		object = map[string]any{}
	}
	return valuesOf(object), p.Fields.complete(object)
}

func (f Fields) complete(object map[string]any) (err error) {
	for _, name := range f.Names() {
		field := f[name]
		for _, block := range elementsOf(object[name]) {
			if inner, ok := block.(map[string]any); ok {
				err = errors.Join(err, field.fields.complete(inner))
			}
		}
		for _, variable := range field.env {
			if text := os.Getenv(variable); text != "" && object[name] == nil {
				var bad error
				if object[name], bad = field.parse(text); bad != nil {
					err = errors.Join(err, fmt.Errorf("%s is %q: %w", variable, text, bad))
				}
			}
		}
		if object[name] == nil {
			object[name] = field.sdk.Default
		}
	}
	return err
}

// parse reads the text of an environment variable.
func (f Field) parse(text string) (value any, err error) {
	switch value = text; f.sdk.Type {
	case schema.TypeBool:
		if value, err = strconv.ParseBool(text); err != nil {
			return nil, errors.New("set it to true or false")
		}
	case schema.TypeInt:
		if value, err = strconv.Atoi(text); err != nil {
			return nil, errors.New("set it to a whole number")
		}
	}
	if f.Refuses(textOf(value)) {
		return nil, errors.New("guestform does not support that: unset it, or add -upstream to use the real provider")
	}
	return value, nil
}

// Reach returns how a provider block with these settings reaches its hypervisor.
func (p *Provider) Reach(settings Values) (hypervisor.Config, error) {
	cfg, err := p.Login(settings)
	if err == nil && cfg.URL == "" {
		err = fmt.Errorf("the provider block of %s names no hypervisor: set its address there", p.Source)
	}
	cfg.Dialect = true
	return cfg, err
}
