package dialect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// sdkName is the one type of each compiled SDK provider.
const sdkName = "resource"

// compiled is a Resource as the SDK runs it. It holds nothing of a session's.
type compiled struct {
	*Resource
	sdk *schema.GRPCProviderServer
	// unhooked is sdk without the hook into a plan, for which the SDK copies the whole schema each time.
	unhooked *schema.GRPCProviderServer
	// outer is the type of its values for the engine, and inner for the SDK.
	outer, inner tftypes.Type
}

func compile(r *Resource) *compiled {
	if r.Plain != nil {
		return &compiled{Resource: r, outer: r.Schema().ValueType()}
	}
	fields := r.Fields.forSDK()
	if r.Framework {
		delete(fields, "id")
	}
	resource := &schema.Resource{
		Schema: fields, SchemaVersion: r.Version, Timeouts: r.Timeouts, UseJSONNumber: true,
		CreateWithoutTimeout: adapt("create", (*Call).create), ReadWithoutTimeout: adapt("read", (*Call).read),
		UpdateWithoutTimeout: adapt("change", (*Call).update), DeleteWithoutTimeout: adapt("delete", (*Call).delete),
		CustomizeDiff: func(ctx context.Context, d *schema.ResourceDiff, _ any) error { return callIn(ctx).customize(ctx, d) },
		Importer: &schema.ResourceImporter{StateContext: func(ctx context.Context, d *schema.ResourceData, _ any) ([]*schema.ResourceData, error) {
			c := callIn(ctx)
			c.fail(c.cannot("import"), r.Import(ctx, c, d))
			return []*schema.ResourceData{d}, nil
		}},
	}
	source := &schema.Resource{Schema: fields, ReadWithoutTimeout: adapt("read", (*Call).look)}
	c := &compiled{Resource: r, outer: r.Schema().ValueType(), sdk: schema.NewGRPCProviderServer(&schema.Provider{
		ResourcesMap: map[string]*schema.Resource{sdkName: resource}, DataSourcesMap: map[string]*schema.Resource{sdkName: source},
	})}
	unhooked := *resource
	unhooked.CustomizeDiff = nil
	c.unhooked = schema.NewGRPCProviderServer(&schema.Provider{ResourcesMap: map[string]*schema.Resource{sdkName: &unhooked}})
	if c.inner = c.outer; r.Framework {
		c.inner = resource.ProtoSchema(context.Background())().ValueType()
	}
	return c
}

// adapt reports an error through the Call, where it can blame an argument.
func adapt(verb string, work func(*Call, context.Context, *schema.ResourceData) error) func(context.Context, *schema.ResourceData, any) diag.Diagnostics {
	return func(ctx context.Context, d *schema.ResourceData, _ any) diag.Diagnostics {
		c := callIn(ctx)
		c.name(Of(d), d.Id())
		err := work(c, ctx, d)
		c.conclude(verb, Of(d), d.Id(), err)
		return nil
	}
}

// conclude reports how the work on the resource with these values has ended.
func (c *Call) conclude(verb string, v Values, id string, err error) {
	if c.fail(c.cannot(verb), err); c.Guest != nil && verb != "read" {
		// The driver reports its steps under the guest's name, or else its id.
		c.Progress.Finish(cmp.Or(c.Guest.View(v).Name, id), verb+"d", err == nil)
	}
}

func (c *Call) name(v Values, id string) {
	if c.Guest != nil {
		if name := c.Guest.View(v).Name; name != "" {
			id = name
		}
	}
	if id != "" {
		c.subject = fmt.Sprintf("%s %q", c.Type, id)
	}
}

func (c *Call) look(ctx context.Context, d *schema.ResourceData) error {
	err := c.Read(ctx, c, d)
	if d.Id() == "" {
		// The SDK takes a data source without an id for one that is missing.
		d.SetId("-")
	}
	return err
}

// beginCreate drops the private state. The plan of a replacement carries the old object's, which its delete needs.
func (c *Call) beginCreate() { c.Private = Private{URL: c.Driver.URL(), Notes: map[string]string{}} }

func (c *Call) create(ctx context.Context, d *schema.ResourceData) error {
	c.beginCreate()
	return c.Create(ctx, c, d)
}

func (c *Call) read(ctx context.Context, d *schema.ResourceData) error {
	gone, err := c.refresh(ctx, func() error { return c.Read(ctx, c, d) })
	if gone {
		d.SetId("")
	}
	return err
}

// refresh runs a read, and brings the private state and the journal up to date with it.
func (c *Call) refresh(ctx context.Context, read func() error) (gone bool, err error) {
	c.Private.Incomplete, c.Private.Unfinished = false, false
	before := c.object()
	if gone, err = c.gone(ctx, read()); err != nil {
		return false, err
	}
	c.Private.URL = c.Driver.URL()
	// A handle can change with the guest.
	for _, o := range slices.Compact([]owner.Object{before, c.object()}) {
		if o.ID != "" && len(c.journal.NoteRead(o, gone)) > 0 {
			c.Private.Unfinished = true
		}
	}
	return gone, nil
}

const notInPlace = "it cannot be changed in place: replace it with -replace"

func (c *Call) update(ctx context.Context, d *schema.ResourceData) error {
	if c.Update == nil {
		return errors.New(notInPlace)
	}
	err := c.journalled(ctx, Before(d), func() error { return c.Update(ctx, c, d) })
	if d.Partial(err != nil); err == nil {
		c.Private.Unfinished = false
	}
	return err
}

func (c *Call) delete(ctx context.Context, d *schema.ResourceData) error {
	_, err := c.gone(ctx, c.journalled(ctx, Before(d), func() error { return c.Delete(ctx, c, d) }))
	return err
}

// planner returns the SDK that plans a call. It leaves out the hook where that would only name a guest, as rewrite does.
func (c *Call) planner() *schema.GRPCProviderServer {
	if c.Guest != nil && c.Rewrite != nil && c.Customize == nil && !c.checking && !c.Private.Unfinished && !c.Private.Incomplete {
		return c.unhooked
	}
	return c.sdk
}

// customize is the SDK's hook into a plan.
func (c *Call) customize(ctx context.Context, d *schema.ResourceDiff) error {
	c.name(Of(d), d.Id())
	summary := c.cannotPlan(d.Id() != "")
	if c.Guest != nil && d.Id() != "" && (c.Private.Unfinished || c.Private.Incomplete) {
		if err := d.SetNewComputed(c.Guest.Touch); err != nil {
			return err
		}
	}
	if c.Customize != nil && c.reject(summary, c.Customize(ctx, c, d)) || !c.checking {
		return nil
	}
	var err error
	if c.verdict.Steps, err = c.Plan(ctx, c, d); !c.reject(summary, err) {
		c.WarnOf(c.verdict.Steps.Notes)
	}
	return nil
}

// reject reports the faults in a planned change, to the review if it is open and takes those of this type.
func (c *Call) reject(summary string, err error) bool {
	if c.opts.Unchecked {
		return err != nil
	} else if !c.reviewed() || !c.opts.Review.IsOpen() {
		return c.fail(summary, err)
	}
	for _, fault := range machine.Split(err) {
		c.verdict.Faults = append(c.verdict.Faults, hosting.Fault{Summary: summary, Detail: hosting.Sentence(fault.Error()), Err: fault})
	}
	return err != nil
}
