package virtshared

import (
	"context"
	"errors"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// Names gives a type's arguments for each of the driver's. Any other has the same name in both.
type Names map[string][]string

func (n Names) of(arg string) []string {
	if names, differs := n[arg]; differs {
		return names
	}
	return []string{arg}
}

// Blame has err point at the type's argument.
func (n Names) Blame(err error) error {
	if fault, ok := errors.AsType[*machine.ArgError](err); ok {
		return &machine.ArgError{Arg: n.of(fault.Arg)[0], Err: err}
	}
	return err
}

// Plan puts the driver's answer in the type's terms.
func (n Names) Plan(plan machine.Plan, err error) (machine.Plan, error) {
	replace := plan.Replace
	plan.Replace = nil
	for _, arg := range replace {
		plan.Replace = append(plan.Replace, n.of(arg)...)
	}
	return plan, n.Blame(err)
}

// Open returns those of the driver's arguments that a configuration leaves unknown until apply.
func (n Names) Open(config dialect.Tree, args ...string) (open []string) {
	for _, arg := range args {
		for _, name := range n.of(arg) {
			if config.Get(name).IsOpen() {
				open = append(open, arg)
				break
			}
		}
	}
	return open
}

// VolumeType declares a type whose resources are volumes.
func VolumeType(view func(dialect.Values) dialect.Stored) *dialect.StorageType {
	return &dialect.StorageType{What: "volume", View: view, Dependants: func(ctx context.Context, driver machine.Driver, v dialect.Values) (all []dialect.Dependant, _ error) {
		host, ok := driver.(*libvirt.Driver)
		if !ok {
			return nil, nil
		}
		stored := view(v)
		users, err := host.VolumeUsers(ctx, libvirt.VolumeID{Key: stored.ID, Pool: stored.Pool, Name: stored.Name})
		for _, u := range users {
			if u.Indirect {
				// Nothing that a plan does to the guest provides for that.
				u.Domain = ""
			}
			all = append(all, dialect.Dependant{Guest: u.Domain, Volume: u.Key, Stops: u.Writes, Refusal: u.Refusal()})
		}
		return all, err
	}}
}

// PoolType declares a type whose resources are pools. wipes tells one that must be empty to be deleted.
func PoolType(wipes func(dialect.Values) bool) *dialect.StorageType {
	return &dialect.StorageType{
		What: "pool",
		View: func(v dialect.Values) dialect.Stored { return dialect.Stored{ID: v.Text("id"), Name: v.Text("name")} },
		Dependants: func(ctx context.Context, driver machine.Driver, v dialect.Values) (all []dialect.Dependant, _ error) {
			host, ok := driver.(*libvirt.Driver)
			if !ok || !wipes(v) {
				return nil, nil
			}
			volumes, err := host.PoolVolumes(ctx, v.Text("id"))
			for _, volume := range volumes {
				all = append(all, dialect.Dependant{Volume: volume.Key, Refusal: libvirt.PoolNotEmpty([]libvirt.VolumeID{volume})})
			}
			return all, err
		},
	}
}

// DeleteVolume deletes a volume, taking it only from the guests that the plan provides for.
func DeleteVolume(ctx context.Context, c *dialect.Call, id libvirt.VolumeID) error {
	return Driver(c).DeletePoolVolume(ctx, id, func(domainID string) bool { return c.MayLose(id.Key, domainID) })
}

// VolumeIsAsWanted reports whether a change would leave the volume as it is.
func VolumeIsAsWanted(ctx context.Context, c *dialect.Call, ch libvirt.VolumeChange) bool {
	if c.Driver == nil || len(ch.Open) > 0 {
		return false
	}
	// The plan that follows reports a fault.
	plan, err := Driver(c).PlanPoolVolume(ctx, ch)
	return err == nil && len(plan.Replace) == 0 && !plan.Grow && !plan.Rewrite
}

// PoolIsAsWanted reports whether a change would leave the pool as it is.
func PoolIsAsWanted(ctx context.Context, c *dialect.Call, ch libvirt.PoolChange) bool {
	if c.Driver == nil || c.Config().IsOpen() {
		return false
	}
	// The plan that follows reports a fault.
	plan, err := Driver(c).PlanPool(ctx, ch)
	return err == nil && len(plan.Replace) == 0 && !plan.Redefine
}
