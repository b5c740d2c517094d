package doctor

import (
	"context"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/provider/native"
	"github.com/guestform/guestform/internal/wording"
)

// checkNative puts the native resources to the provider's own validation, as the
// engine would, so that the two never disagree.
func (e *exam) checkNative(ctx context.Context) {
	server := providerserver.NewProtocol6(native.New(hosting.Options{}))()
	schemas, err := server.GetProviderSchema(ctx, &tfprotov6.GetProviderSchemaRequest{})
	if err != nil {
		return
	}
	for _, p := range e.Providers {
		if p.Dialect == project.Native && p.IsBlock() {
			s := subject{e, "provider.guestform", p.Value}
			if resp, err := server.ValidateProviderConfig(ctx, &tfprotov6.ValidateProviderConfigRequest{Config: s.encode(schemas.Provider, "alias", "version")}); err == nil {
				s.report(resp.Diagnostics)
			}
		}
	}
	for _, r := range e.Resources {
		if r.Provider.Dialect != project.Native {
			continue
		}
		s, types := subject{e, r.Block(), r.Value}, schemas.ResourceSchemas
		if r.Data {
			types = schemas.DataSourceSchemas
		}
		if types[r.Type] == nil {
			e.add(Error, UnknownArgument, r.At, fmt.Sprintf("guestform has no type %s.", r.Type), "Use one of "+wording.ListOrNone(slices.Sorted(maps.Keys(types)))+".")
			continue
		}
		config := s.encode(types[r.Type])
		if r.Data {
			continue
		}
		if resp, err := server.ValidateResourceConfig(ctx, &tfprotov6.ValidateResourceConfigRequest{
			TypeName: r.Type, Config: config, ClientCapabilities: &tfprotov6.ValidateResourceConfigClientCapabilities{WriteOnlyAttributesAllowed: true},
		}); err == nil {
			s.report(resp.Diagnostics)
		}
		e.checkNativeDocuments(r)
	}
}

func isDocument(argument string) bool {
	return slices.Contains([]string{"user_data", "user_data_wo", "vendor_data", "network_config"}, argument)
}

func (e *exam) checkNativeDocuments(r *project.Resource) {
	defaults, known := r.Get("cloud_init_defaults").Bool()
	verbatim := r.Get("cloud_init_defaults").IsSet() && (!known || !defaults)
	for _, name := range []string{"user_data", "user_data_wo", "vendor_data"} {
		check := cloudinit.CheckUserData
		if name == "vendor_data" {
			check = cloudinit.CheckVendorData
		}
		if doc, ok := r.Get(name).Document(); ok {
			e.reportDocument(doc, check(doc.Text, verbatim))
			e.checkVyOS(doc)
		}
	}
	if doc, ok := r.Get("network_config").Document(); ok {
		e.checkNetworkConfig(doc)
	}
}

// subject is a block of the native provider's.
type subject struct {
	*exam
	label string
	body  project.Value
}

func (s subject) encode(schema *tfprotov6.Schema, meta ...string) *tfprotov6.DynamicValue {
	for _, attr := range schema.Block.Attributes {
		if attr.Required && !s.body.Get(attr.Name).IsSet() {
			s.add(Error, InvalidValue, s.body.At, fmt.Sprintf("%s has no %s.", s.label, attr.Name), fmt.Sprintf("Set %s: it is required.", attr.Name))
		}
	}
	ty := schema.ValueType().(tftypes.Object)
	value := s.object(s.body, ty, "", func(name string) bool { return project.IsMetaArgument(name) || slices.Contains(meta, name) })
	encoded, _ := tfprotov6.NewDynamicValue(ty, value) // the value was made to the type
	return &encoded
}

func (s subject) object(v project.Value, ty tftypes.Object, prefix string, isMeta func(string) bool) tftypes.Value {
	names := slices.Sorted(maps.Keys(ty.AttributeTypes))
	for _, name := range v.Names() {
		if slices.Contains(names, name) || isMeta(name) {
			continue
		}
		fix := "Remove it. The arguments here are " + wording.ListOrNone(names) + "."
		if near := slipFor(name, names); near != "" {
			fix = fmt.Sprintf("Write %s.", near)
		}
		// The engine drops the extra keys of a nested object without a word.
		s.add(worse(prefix == "" || prefix == "firewall."), UnknownArgument, v.Get(name).At, fmt.Sprintf("%s has no argument %s%s.", s.label, prefix, name), fix)
	}
	attrs := map[string]tftypes.Value{}
	for _, name := range names {
		attrs[name] = s.convert(v.Get(name), ty.AttributeTypes[name], prefix+name)
	}
	return tftypes.NewValue(ty, attrs)
}

// convert makes an unknown of a value of the wrong type, once it is reported.
func (s subject) convert(v project.Value, ty tftypes.Type, name string) tftypes.Value {
	unknown := tftypes.NewValue(ty, tftypes.UnknownValue)
	switch {
	case !v.IsSet():
		return tftypes.NewValue(ty, nil)
	case !v.IsKnown():
		return unknown
	case v.IsBlock():
		s.add(Error, InvalidValue, v.At, fmt.Sprintf("In %s, %s is an argument, and is written as a block.", s.label, name), fmt.Sprintf("Write %s = %s.", name, exampleOf(ty)))
		return unknown
	}
	list := func(element tftypes.Type) (items []tftypes.Value) {
		for _, item := range v.Items() {
			next := s.convert(item, element, name)
			if !ty.Is(tftypes.Set{}) || !slices.ContainsFunc(items, next.Equal) {
				items = append(items, next)
			}
		}
		return items
	}
	switch ty := ty.(type) {
	case tftypes.Object:
		if v.IsObject() {
			return s.object(v, ty, name+".", func(string) bool { return false })
		}
	case tftypes.Map:
		if v.IsObject() {
			elements := map[string]tftypes.Value{}
			for _, key := range v.Names() {
				elements[key] = s.convert(v.Get(key), ty.ElementType, name+"."+key)
			}
			return tftypes.NewValue(ty, elements)
		}
	case tftypes.List:
		if v.IsList() {
			return tftypes.NewValue(ty, list(ty.ElementType))
		}
	case tftypes.Set:
		if v.IsList() {
			return tftypes.NewValue(ty, list(ty.ElementType))
		}
	}
	if text, ok := v.Text(); ok && ty.Is(tftypes.String) {
		// Documents are checked apart, where each problem gets its own line.
		if isDocument(name) {
			text = ""
		}
		return tftypes.NewValue(ty, text)
	} else if n, ok := v.Number(); ok && ty.Is(tftypes.Number) {
		return tftypes.NewValue(ty, big.NewFloat(n))
	} else if b, ok := v.Bool(); ok && ty.Is(tftypes.Bool) {
		return tftypes.NewValue(ty, b)
	}
	s.add(Error, InvalidValue, v.At, fmt.Sprintf("In %s, %s has a value of the wrong type.", s.label, name), setAt(v, fmt.Sprintf("Write it as %s.", exampleOf(ty))))
	return unknown
}

func exampleOf(ty tftypes.Type) string {
	switch ty := ty.(type) {
	case tftypes.List:
		return "[" + exampleOf(ty.ElementType) + "]"
	case tftypes.Set:
		return "[" + exampleOf(ty.ElementType) + "]"
	case tftypes.Map:
		return "{ NAME = " + exampleOf(ty.ElementType) + " }"
	case tftypes.Object:
		return "{ ... }"
	}
	switch {
	case ty.Is(tftypes.Number):
		return "a number"
	case ty.Is(tftypes.Bool):
		return "true or false"
	}
	return `"text"`
}

func (s subject) report(diags []*tfprotov6.Diagnostic) {
	for _, diag := range diags {
		// encode has reported a missing argument.
		if strings.HasPrefix(diag.Summary, "Missing") {
			continue
		}
		// One that may concern a secret has no path, and names its argument in the summary.
		name, v := strings.TrimPrefix(diag.Summary, "Invalid "), s.body
		steps := diag.Attribute.Steps()
		if len(steps) == 0 {
			v = v.Get(name)
		}
		for _, step := range steps {
			switch step := step.(type) {
			case tftypes.AttributeName:
				v, name = v.Get(string(step)), string(step)
			case tftypes.ElementKeyString:
				v = v.Get(string(step))
			case tftypes.ElementKeyInt:
				if items := v.Items(); int(step) < len(items) {
					v = items[step]
				}
			}
		}
		code := InvalidValue
		switch name {
		case "memory", "disk", "size":
			code = SizeUnit
		case "ssh_keys":
			code = SSHKey
		}
		cause, fix := causeAndFix(diag.Detail, "Correct "+name+".", ": ", "; ")
		s.add(worse(diag.Severity == tfprotov6.DiagnosticSeverityError), code, v.At, fmt.Sprintf("Invalid %s in %s. %s", name, s.label, sentence(cause)), setAt(v, fix))
	}
}
