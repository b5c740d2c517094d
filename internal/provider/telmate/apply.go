package telmate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/google/uuid"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/wording"
)

// creation returns the planned guest in the driver's terms.
func (t *guestType) creation(ctx context.Context, c *dialect.Call) (*change, error) {
	planned := c.Planned()
	source := proxmox.Source{Unknown: slices.ContainsFunc([]string{"clone", "clone_id", "ostemplate"}, func(name string) bool { return planned.Get(name).IsUnknown() })}
	var original proxmox.Guest
	if clone := (proxmox.Clone{Name: planned.Get("clone").Text(), VMID: planned.Get("clone_id").Int()}); clone.Name != "" || clone.VMID != 0 {
		if id, err := strconv.Atoi(clone.Name); err == nil && t.kind == machine.Container {
			clone.Name, clone.VMID = "", id
		}
		var err error
		// The driver explains an original that is missing, which the same apply may also make yet.
		if original, err = pveguest.Driver(c).FindOriginal(ctx, clone, t.kind, planned.Get("target_node").Text()); err != nil && !errors.Is(err, machine.ErrNotFound) {
			return nil, &machine.ArgError{Arg: "clone", Err: err}
		}
		source.Clone = t.aim(clone, planned, original)
	} else {
		source.Archive = planned.Get("ostemplate").Text()
	}
	asked := t.translate(history{}, tree{}, planned, original)
	asked.Source, asked.VMID = source, max(planned.Get("vmid").Int(), 0)
	if t.kind == machine.Container {
		asked.addContainerParams(planned)
	} else if smbios := asked.Set["smbios1"]; smbios != "" && source.Clone == nil && planned.Get("smbios.uuid").Text() == "" {
		// Proxmox makes one up only for a VM that has no smbios1 at all.
		asked.Set["smbios1"] += ",uuid=" + uuid.NewString()
	}
	if starts := map[bool]string{true: "oncreate", false: "start"}[t.kind == machine.VM]; planned.Get(starts).Bool() || planned.Get("vm_state").Text() == "started" {
		asked.Power = cmp.Or(asked.Power, proxmox.PowerOn)
	}
	return asked, nil
}

// aim says whether a clone is linked, and where a full one goes.
func (t *guestType) aim(clone proxmox.Clone, planned tree, original proxmox.Guest) *proxmox.Clone {
	// Only a template can have linked clones.
	linkable := original.Config == nil || original.Config.Bool("template")
	if t.kind == machine.Container {
		clone.Storage = planned.Get("clone_storage").Text()
		clone.Linked = linkable && !planned.Get("full").Bool() && clone.Storage == ""
	} else if clone.Linked = linkable && planned.Get("full_clone").Raw == false; !clone.Linked && t.release < v3 {
		clone.Storage = planned.Get("disk.storage").Text()
	}
	return &clone
}

// addContainerParams adds what only the request that makes a container can carry.
func (c *change) addContainerParams(planned tree) {
	params := api.Params{}
	var names []string
	for name, param := range map[string]string{
		"password": "password", "ssh_public_keys": "ssh-public-keys", "bwlimit": "bwlimit",
		"ignore_unpack_errors": "ignore-unpack-errors", "restore": "restore", "unique": "unique",
	} {
		if given(name)(planned) {
			params[param], names = planned.Get(name).Text(), append(names, name)
		}
	}
	if c.Source.Clone == nil {
		if c.Source.Params = params; planned.Get("rootfs").IsUnset() {
			params["storage"] = "local"
		}
	} else if slices.Sort(names); len(names) > 0 {
		c.Notef("A cloned container is as its original", "Proxmox cannot give a clone %s. Set that up in the original.", wording.Series(names))
	}
}

// request returns the planned create or change in the driver's terms.
func (t *guestType) request(ctx context.Context, c *dialect.Call, ref proxmox.Ref) (*change, error) {
	if c.Prior().IsNull() {
		return t.creation(ctx, c)
	}
	live, err := pveguest.Driver(c).ReadGuest(ctx, ref)
	if err != nil {
		return nil, err
	}
	past, planned := t.historyOf(c), c.Planned()
	prior := t.adopt(past, c.Prior(), planned)
	asked := t.translate(past, prior, planned, live)
	if asked.Migrate = !slices.Equal(asked.Nodes, nodesOf(prior)); !asked.Migrate {
		asked.Nodes = nil
	}
	if start := planned.Get("start"); !start.IsUnknown() && start.Bool() != prior.Get("start").Bool() {
		asked.Power = map[bool]proxmox.Power{true: proxmox.PowerOn, false: proxmox.PowerOff}[start.Bool()]
	}
	if planned.Get("automatic_reboot").Raw == false {
		asked.Restart = map[bool]proxmox.RestartPolicy{true: proxmox.RestartNever, false: proxmox.RestartLater}[planned.Get("automatic_reboot_severity").Text() == "error"]
	}
	return asked, nil
}

func (t *guestType) create(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	asked, err := t.creation(ctx, c)
	if err != nil {
		return err
	}
	var g proxmox.Guest
	err = pveguest.Naming(asked.argumentOf).Blame(bounded(ctx, c, schema.TimeoutCreate, func(ctx context.Context) (err error) {
		g, err = pveguest.Driver(c).CreateGuest(ctx, asked.Desired)
		return err
	}))
	if g.ID == "" {
		return err
	}
	return cmp.Or(err, t.finish(ctx, c, d, g))
}

func (t *guestType) update(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	ref := t.ref(c.Private.Identity, dialect.Before(d))
	asked, err := t.request(ctx, c, ref)
	if err != nil {
		return err
	}
	var g proxmox.Guest
	err = bounded(ctx, c, schema.TimeoutUpdate, func(ctx context.Context) (err error) {
		var done machine.Plan
		g, done, err = pveguest.Driver(c).UpdateGuest(ctx, ref, asked.Desired)
		c.WarnOf(done.Notes)
		return err
	})
	if c.Private.Identity = cmp.Or(g.ID, c.Private.Identity); err != nil {
		return pveguest.Naming(asked.argumentOf).Blame(err)
	}
	delete(c.Private.Notes, importedNote)
	return t.finish(ctx, c, d, g)
}

// finish stores a guest that has been made or changed, with the addresses that the plan left open.
func (t *guestType) finish(ctx context.Context, c *dialect.Call, d *schema.ResourceData, g proxmox.Guest) error {
	planned := c.Planned()
	if err := t.store(ctx, c, d, g, planned, false); err != nil || g.Config == nil {
		return err
	}
	// The plan may hold values of the state's that the files lack.
	noteInherited(c, viewOf(g), encode(t.rows, t.declared(c.Config(), planned)))
	if !planned.Get("ssh_host").IsUnknown() {
		return nil
	}
	return t.awaitAddresses(ctx, c, d, g, planned)
}

// declared returns the files' values, with the disks numbered as in the plan.
func (t *guestType) declared(config, planned tree) tree {
	if t.numbersDisks() {
		disks := planned.Get("disk").Items()
		return config.With("disk", dialect.ListOf(disks[:min(len(disks), len(config.Get("disk").Items()))]))
	}
	return config
}

// delete cuts the power, as upstream does.
func (t *guestType) delete(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	return bounded(ctx, c, schema.TimeoutDelete, func(ctx context.Context) error {
		return pveguest.Driver(c).DeleteGuest(ctx, t.ref(c.Private.Identity, dialect.Of(d)), proxmox.Removal{})
	})
}

// plan checks a create or a change against the cluster.
func (t *guestType) plan(ctx context.Context, c *dialect.Call, d *schema.ResourceDiff) (machine.Plan, error) {
	ref := t.ref(c.Private.Identity, dialect.Before(d))
	asked, err := t.request(ctx, c, ref)
	if err != nil {
		return machine.Plan{}, err
	}
	return asked.Plan(ctx, c, ref, asked.argumentOf)
}
