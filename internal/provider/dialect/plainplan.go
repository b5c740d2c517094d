package dialect

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
)

// check returns the faults in the values of a Plain type that the SDK would have found.
func (f Fields) check(block Tree, prefix string) (faults []error) {
	object := block.Attributes()
	for _, name := range slices.Sorted(maps.Keys(object)) {
		field, path := f[name], prefix+name
		switch value := object[name].(type) {
		case nil, Unknown:
		case map[string]any:
			faults = append(faults, field.fields.check(Tree{value}, path+".")...)
		case []any:
			for i, element := range value {
				faults = append(faults, field.fields.check(Tree{element}, path+"."+strconv.Itoa(i)+".")...)
			}
		default:
			if n, ok := value.(json.Number); ok && field.sdk.Type == schema.TypeInt && strings.Contains(string(n), ".") {
				faults = append(faults, machine.Argf(path, "%s is %s: use a whole number", path, n))
			} else if field.sdk.ValidateFunc != nil {
				_, errs := field.sdk.ValidateFunc(value, path)
				for _, err := range errs {
					faults = append(faults, machine.Argf(path, "%s", err))
				}
			}
		}
	}
	return faults
}

func (c *Call) validatePlain(config Tree) {
	c.nameFrom(config.Attributes())
	faults := c.Fields.check(config, "")
	if len(faults) == 0 && c.Plain.Validate != nil {
		faults = append(faults, c.Plain.Validate(config))
	}
	for _, fault := range faults {
		c.fail("Invalid "+c.subject, fault)
	}
}

// propose completes the engine's proposal with defaults, and has what is computed in a new object unknown.
func (f Fields) propose(proposed map[string]any, config, prior Tree) {
	for name, value := range proposed {
		field := f[name]
		written, was := Tree{config.Attributes()[name]}, Tree{prior.Attributes()[name]}
		switch {
		case written.IsNull() && field.sdk.Default != nil:
			if proposed[name] = field.sdk.Default; field.sdk.Type == schema.TypeInt || field.sdk.Type == schema.TypeFloat {
				proposed[name] = json.Number(textOf(field.sdk.Default))
			}
		case written.IsNull() && field.sdk.Computed && prior.IsNull():
			proposed[name] = Unknown{}
		case written.IsNull():
		case field.single:
			field.fields.propose(Tree{value}.Attributes(), written, was)
		case field.nested:
			for i, item := range (Tree{value}).Items() {
				field.fields.propose(item.Attributes(), written.Item(i), was.Item(i))
			}
		}
	}
}

// forcesNew reports whether a field that is ForceNew, here or within, differs.
func (f Field) forcesNew(was, planned Tree) bool {
	if was.Equal(planned) {
		return false
	} else if f.sdk.ForceNew {
		return true
	}
	befores, afters := []Tree{was}, []Tree{planned}
	if !f.single && !planned.IsUnknown() {
		befores, afters = was.Items(), planned.Items()
	}
	for i := range max(len(befores), len(afters)) {
		before, after := ListOf(befores).Item(i), ListOf(afters).Item(i)
		for name, field := range f.fields {
			if field.forcesNew(before.Get(name), after.Get(name)) {
				return true
			}
		}
	}
	return false
}

// draftPlain plans a Plain type as far as that takes no check of the change.
func (c *Call) draftPlain(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (resp *tfprotov6.PlanResourceChangeResponse, changed bool) {
	resp = &tfprotov6.PlanResourceChangeResponse{PlannedState: req.ProposedNewState, PlannedPrivate: req.PriorPrivate}
	if c.Change.Planned = c.tree(req.ProposedNewState); c.Change.Planned == nil {
		return resp, false
	}
	c.nameFrom(c.Change.Planned)
	c.Fields.propose(c.Change.Planned, c.Config(), c.Prior())
	exists := c.Change.Prior != nil
	untidy := exists && c.Guest != nil && (c.Private.Unfinished || c.Private.Incomplete)
	if untidy {
		c.Change.Planned[c.Guest.Touch] = Unknown{}
	}
	if c.Planned().Equal(c.Prior()) {
		resp.PlannedState = req.PriorState
		return resp, false
	}
	same := false
	if exists && !untidy && c.Private.Imported && c.Plain.Same != nil && !c.Planned().IsOpen() && c.online() {
		var err error
		same, err = c.Plain.Same(ctx, c)
		c.reject(c.cannotPlan(exists), err)
	}
	var replace []string
	if !same && c.Plain.Customize != nil {
		planned, names, err := c.Plain.Customize(c)
		if replace = names; !c.reject(c.cannotPlan(exists), err) {
			c.Change.Planned = planned.Attributes()
		}
	}
	if same || c.Planned().Equal(c.Prior()) {
		// Only so do the engines let a plan keep an attribute that the files leave out.
		resp.UnsafeToUseLegacyTypeSystem = true //nolint:staticcheck // see above
		c.Change.Planned, resp.PlannedState = c.Change.Prior, req.PriorState
		return resp, false
	}
	for _, name := range c.Fields.Names() {
		was, planned := c.Prior().Get(name), c.Planned().Get(name)
		if exists && (slices.Contains(replace, name) || c.Fields[name].forcesNew(was, planned) || c.Plain.Update == nil && !was.Equal(planned)) {
			resp.RequiresReplace = append(resp.RequiresReplace, tftypes.NewAttributePath().WithAttributeName(name))
		}
	}
	resp.PlannedState = c.pack(c.Change.Planned, c.outer)
	return resp, !c.failed()
}

func (c *Call) checkPlain(ctx context.Context) {
	var err error
	if c.verdict.Steps, err = c.Plain.Plan(ctx, c); !c.reject(c.cannotPlan(c.Change.Prior != nil), err) {
		c.WarnOf(c.verdict.Steps.Notes)
	}
}
