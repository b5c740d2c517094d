// Package dialect serves another provider's schema with guestform's drivers.
//
// A dialect declares that schema, and translates its values to and from a driver.
// This package speaks the protocol, refuses what is declared as unsupported, keeps
// each guest's identity, and reports to the journal and to the review of the plan.
//
// Most types run on terraform-plugin-sdk, whose values pass unchanged through
// protocol 6. One that upstream wrote with the framework is converted on its way,
// or is Plain and does without the SDK.
package dialect

import (
	"context"
	"slices"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/project"
)

// Provider declares one line of an upstream provider's releases.
type Provider struct {
	Dialect project.Dialect
	// Source is "namespace/type", as upstream spells it.
	Source string
	// Oldest is the first release that is served, and Before the first that no longer is.
	Oldest, Before string
	// At, if set, declares another release than the newest, where types or defaults differ
	// within the line. Releases then lists, in order, the last of each run that is alike.
	At       func(release string) *Provider
	Releases []string
	// Fields are the provider block's.
	Fields Fields
	// Login says how to reach the hypervisor, given the provider block with its
	// defaults and environment variables filled in. It contacts nothing.
	Login func(settings Values) (hypervisor.Config, error)

	Resources, DataSources []*Resource
}

// Hook is one operation on a resource. An error that is a machine.ArgError is shown
// at its argument, which may be a path such as "disk.0.size".
type Hook func(ctx context.Context, c *Call, d *schema.ResourceData) error

// Resource declares a resource type, or a data source, which has only Read.
type Resource struct {
	// Names are those that upstream has for the type. A moved block can change one for another.
	Names   []string
	Version int
	Fields  Fields
	// Timeouts declares the SDK's timeouts block. The hooks apply them.
	Timeouts *schema.ResourceTimeout
	// Framework says that upstream wrote the type with terraform-plugin-framework. It
	// then has an id only if Fields do, an argument with a default is also computed, and
	// an optional argument that is empty, and was not written so, is null.
	Framework bool
	// Guest is set for a type that is a VM or a container.
	Guest *GuestType
	// Storage is set for one that is a volume or a pool.
	Storage *StorageType
	// Plain, if set, takes the place of all hooks below but Upgrade.
	Plain *Plain

	// Customize adjusts every plan, without the hypervisor.
	Customize func(ctx context.Context, c *Call, d *schema.ResourceDiff) error
	// Rewrite may edit c.Change.Planned, after Customize and without the hypervisor, where
	// the SDK cannot: in nested blocks. It returns the top-level arguments that force a
	// replacement. The hooks of such a type read c.Change, not the SDK's values.
	Rewrite func(c *Call) (replace []string, err error)
	// Settles says that Rewrite compares every argument by its meaning, and plans Prior if none
	// differs. It is then asked first, about the engine's proposal, and spares the SDK such a plan.
	Settles bool
	// Plan checks a create or a change against the hypervisor, after Customize. It is
	// not called when nothing changes. The notes of its answer become warnings, and
	// the arguments in Replace force a replacement.
	Plan func(ctx context.Context, c *Call, d *schema.ResourceDiff) (machine.Plan, error)
	// Create sets the id as soon as the object exists, so that a failure taints it.
	// Read and Delete give machine.ErrNotFound for an object that is surely gone.
	// After a failed Update, the state keeps its old values.
	Create, Read, Update, Delete Hook
	// Refresh, if set, takes the place of Read, and does without the SDK.
	Refresh func(ctx context.Context, c *Call, d State) error
	// Import turns the id that d has into the resource's own. Read follows it.
	Import Hook
	// Upgrade edits the attributes that an older release has stored. Afterwards, those
	// that are missing get their defaults, and those that do not fit are dropped.
	Upgrade func(state map[string]any)
}

// Resource returns the resource type with this name, or nil.
func (p *Provider) Resource(name string) *Resource { return named(p.Resources, name) }

// DataSource returns the data source with this name, or nil.
func (p *Provider) DataSource(name string) *Resource { return named(p.DataSources, name) }

func named(types []*Resource, name string) *Resource {
	if i := slices.IndexFunc(types, func(r *Resource) bool { return slices.Contains(r.Names, name) }); i >= 0 {
		return types[i]
	}
	return nil
}
