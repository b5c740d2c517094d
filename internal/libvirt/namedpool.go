package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/size"
)

// PoolSpec is a storage pool as a dialect's files describe it.
type PoolSpec struct {
	// XML has no uuid.
	XML string
	// Build makes its directory or volume group. If nil, that is done unless it is a group that names no devices.
	Build            *bool
	Start, Autostart bool
}

// Pool is a storage pool as it is.
type Pool struct {
	ID, Name, Type, Path string
	// XML is its persistent definition.
	XML                             string
	Active, Autostart               bool
	Capacity, Allocation, Available size.Bytes

	handle virt.StoragePool
	def    *etree.Element
}

// Meets reports whether p is all that a definition says.
func (p Pool) Meets(xml string) bool {
	want, err := xmldoc.Parse(xml)
	return err == nil && meets(p.def, want)
}

// PoolChange is a change to a pool, or without an ID its creation.
type PoolChange struct {
	ID        string
	Was, Want PoolSpec
}

// PoolPlan is what a PoolChange takes. Replace has "name", "type", "source" or "target".
type PoolPlan struct {
	machine.Plan
	Redefine bool
}

func (c *conn) findPool(idOrName string) (p Pool, err error) {
	if id, bad := uuid.Parse(idOrName); bad == nil {
		p.handle, err = c.rpc.StoragePoolLookupByUUID(virt.UUID(id))
	} else {
		p.handle, err = c.rpc.StoragePoolLookupByName(idOrName)
	}
	if isCode(err, virt.ErrNoStoragePool) {
		err = machine.ErrNotFound
	}
	if err == nil {
		p.XML, err = c.rpc.StoragePoolGetXMLDesc(p.handle, virt.StorageXMLInactive)
	}
	if err == nil {
		p.def, err = xmldoc.Parse(p.XML)
	}
	if err != nil {
		return p, fmt.Errorf("storage pool %q on %s: %w", idOrName, c.URL(), err)
	}
	state, capacity, allocation, available, err := c.rpc.StoragePoolGetInfo(p.handle)
	autostart, failure := c.rpc.StoragePoolGetAutostart(p.handle)
	p.ID, p.Name, p.Type, p.Path = uuid.UUID(p.handle.UUID).String(), p.handle.Name, p.def.SelectAttrValue("type", ""), meaningAt(p.def, "target/path")
	p.Active, p.Autostart = virt.StoragePoolState(state) != virt.StoragePoolInactive, autostart == 1
	p.Capacity, p.Allocation, p.Available = size.Bytes(capacity), size.Bytes(allocation), size.Bytes(available)
	return p, cmp.Or(err, failure)
}

// ReadPool returns a pool that the state has, or is to import.
func (d *Driver) ReadPool(ctx context.Context, idOrName string) (Pool, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return Pool{}, err
	}
	p, err := c.findPool(idOrName)
	if err == nil {
		// A folder that cannot be written is left for the next create to report.
		_ = c.cfg.Project.DropClaim(c.URL(), owner.PoolClaim(p.Name))
	}
	return p, err
}

// PlanPool checks a change, and changes nothing.
func (d *Driver) PlanPool(ctx context.Context, ch PoolChange) (plan PoolPlan, _ error) {
	c, err := d.connect(ctx)
	if err != nil {
		return plan, err
	}
	want, err := xmldoc.Parse(ch.Want.XML)
	if err != nil {
		return plan, fmt.Errorf("its XML cannot be read: %w", err)
	}
	name, dir := child(want, "name").Text(), meaningAt(want, "target/path")
	if ch.ID == "" {
		if _, plan.Holder, err = c.poolHolder(name); err == nil && want.SelectAttrValue("type", "") == "dir" && !path.IsAbs(dir) {
			err = machine.Argf("target", `a pool of type "dir" needs the full path of its directory on the host: give one such as "/var/lib/libvirt/%s"`, name)
		}
		return plan, err
	}
	have, err := d.ReadPool(ctx, ch.ID)
	if err != nil {
		return plan, err
	}
	for arg, differs := range map[string]bool{
		"name": name != have.Name, "type": want.SelectAttrValue("type", "") != have.Type,
		"source": !meets(have.def.SelectElement("source"), want.SelectElement("source")), "target": dir != "" && dir != have.Path,
	} {
		if differs {
			plan.Replace = append(plan.Replace, arg)
		}
	}
	slices.Sort(plan.Replace)
	was, err := xmldoc.Parse(ch.Was.XML)
	plan.Redefine = !meets(have.def, want) || err == nil && !meets(want, was)
	return plan, nil
}

// poolHolder returns the pool of this name that an apply in this folder has made and the
// state lacks, or else the error for a name that is in use, or neither.
func (c *conn) poolHolder(name string) (Pool, *machine.NameTakenError, error) {
	p, err := c.findPool(name)
	if errors.Is(err, machine.ErrNotFound) || name == "" {
		return Pool{}, nil, nil
	} else if err != nil {
		return p, nil, err
	}
	if claim, found, err := c.cfg.Project.Claim(c.URL(), owner.PoolClaim(name)); err != nil || found && claim.Traits == p.ID {
		return p, nil, err
	}
	return Pool{}, &machine.NameTakenError{What: "pool", Name: name, URL: c.URL(), ID: p.ID}, nil
}

// CreatePool makes a pool. One that it cannot build or start is undefined again.
func (d *Driver) CreatePool(ctx context.Context, want PoolSpec) (Pool, []machine.Note, error) {
	plan, err := d.PlanPool(ctx, PoolChange{Want: want})
	if err != nil {
		return Pool{}, nil, err
	}
	c, err := d.connect(ctx)
	if err != nil {
		return Pool{}, nil, err
	}
	def, _ := xmldoc.Parse(want.XML) // the plan has
	name := child(def, "name").Text()
	defer c.locks.lock("pool " + name)()
	mislaid, holder, err := c.poolHolder(name)
	if err != nil {
		return Pool{}, nil, err
	} else if holder != nil {
		return Pool{}, nil, &machine.ArgError{Arg: "name", Err: holder}
	} else if mislaid.ID != "" {
		if _, twin := c.storage.made.Load(mislaid.ID); twin || mislaid.Active && !meets(mislaid.def, def) {
			return Pool{}, nil, &machine.ArgError{Arg: "name", Err: &machine.NameTakenError{What: "pool", Name: name, URL: c.URL(), ID: mislaid.ID}}
		}
		plan.Notef("A pool is back in the state", "An earlier apply in this folder made pool %q, and the state did not have it.", name)
	}
	id := cmp.Or(mislaid.ID, meaningAt(def, "uuid"), uuid.NewString())
	if err := c.cfg.Project.SaveClaim(owner.Claim{URL: c.URL(), Name: owner.PoolClaim(name), Started: time.Now(), Traits: id}); err != nil {
		return Pool{}, nil, err
	}
	child(def, "uuid").SetText(id)
	handle, err := c.rpc.StoragePoolDefineXML(render(def), 0)
	if err != nil {
		return Pool{}, nil, fmt.Errorf("libvirt refuses the pool: %w", err)
	}
	c.storage.made.Store(id, true)
	if err := c.raisePool(handle, def, want, mislaid.Active); err != nil {
		if !mislaid.Active {
			err = errors.Join(err, c.rpc.StoragePoolUndefine(handle))
		}
		return Pool{}, nil, err
	}
	p, err := c.findPool(id)
	p.ID = id
	return p, plan.Notes, err
}

// ownsStorage reports whether the storage of such a pool comes and goes with it.
func ownsStorage(def *etree.Element) bool {
	kind := def.SelectAttrValue("type", "")
	return kind == "dir" || kind == "logical" && def.FindElement("source/device") != nil
}

func (c *conn) raisePool(handle virt.StoragePool, def *etree.Element, want PoolSpec, active bool) error {
	build := ownsStorage(def) || def.SelectAttrValue("type", "") != "logical"
	if want.Build != nil {
		build = *want.Build
	}
	if build && !active {
		// Without flags, libvirt formats no device that has data.
		if err := c.rpc.StoragePoolBuild(handle, 0); err != nil && !isCode(err, virt.ErrNoSupport) {
			return fmt.Errorf("cannot build the pool; check its path and source on the host: %w", err)
		}
	}
	if err := c.rpc.StoragePoolSetAutostart(handle, boolToInt(want.Autostart)); err != nil {
		return fmt.Errorf("cannot set whether the pool starts with the host: %w", err)
	}
	if want.Start && !active {
		if err := c.rpc.StoragePoolCreate(handle, 0); err != nil {
			return fmt.Errorf("cannot start the pool; check its path and source on the host: %w", err)
		}
	}
	return nil
}

// UpdatePool changes what leaves the pool's volumes where they are.
func (d *Driver) UpdatePool(ctx context.Context, ch PoolChange) (Pool, []machine.Note, error) {
	plan, err := d.PlanPool(ctx, ch)
	if err == nil && len(plan.Replace) > 0 {
		err = machine.Argf(plan.Replace[0], "its %s has turned out to need a new pool, which the plan did not show: apply again", plan.Replace[0])
	}
	if err != nil {
		return Pool{}, nil, err
	}
	c, err := d.connect(ctx)
	if err != nil {
		return Pool{}, nil, err
	}
	p, err := c.findPool(ch.ID)
	if err != nil {
		return p, nil, err
	}
	def, _ := xmldoc.Parse(ch.Want.XML) // the plan has
	want, active := ch.Want, p.Active
	if plan.Redefine {
		child(def, "uuid").SetText(p.ID)
		if _, err := c.rpc.StoragePoolDefineXML(render(def), 0); err != nil {
			return p, nil, fmt.Errorf("libvirt refuses the pool: %w", err)
		}
		if active && p.Type == "dir" {
			// That is all a build takes, and guests do not notice it.
			if err := c.rpc.StoragePoolDestroy(p.handle); err != nil {
				return p, nil, fmt.Errorf("cannot stop the pool to change it: %w", err)
			}
			want.Start, active = true, false
		} else if active {
			plan.Notef("The pool changes when it next starts", "Stopping pool %q could take its volumes from running guests. When none uses it, run `virsh pool-destroy` and `virsh pool-start`.", p.Name)
		}
	}
	if p.Type != "dir" {
		want.Build = new(false)
	}
	if err := c.raisePool(p.handle, def, want, active); err != nil {
		return p, nil, err
	}
	p, err = c.findPool(ch.ID)
	return p, plan.Notes, err
}
