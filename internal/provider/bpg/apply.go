package bpg

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/reconcile"
)

// creation returns the planned guest in the driver's terms.
func (t *guestType) creation(ctx context.Context, c *dialect.Call) (*change, error) {
	planned := c.Planned()
	clone, archive := planned.Get("clone"), planned.Get("operating_system.template_file_id")
	source := proxmox.Source{Archive: archive.Text(), Unknown: clone.IsOpen() || archive.IsUnknown()}
	var original proxmox.Guest
	if id := clone.Get("vm_id").Int(); id != 0 {
		source.Clone = &proxmox.Clone{VMID: id, Node: clone.Get("node_name").Text(), Linked: clone.Get("full").Raw == false, Storage: clone.Get("datastore_id").Text()}
		var err error
		// The driver explains an original that is missing, which the same apply may also make yet.
		if original, err = pveguest.Driver(c).FindOriginal(ctx, proxmox.Clone{VMID: id}, t.kind, ""); err != nil && !errors.Is(err, machine.ErrNotFound) {
			return nil, machine.Argf("clone.0.vm_id", "cannot read the template, guest %d: %w", id, err)
		} else if err == nil && planned.Get("unprivileged").Bool() && !original.Config.Bool("unprivileged") {
			return nil, machine.Argf("unprivileged", "container %d is privileged, and so is each clone of it: clone an unprivileged one, or remove unprivileged", id)
		}
	}
	asked, err := t.translate(value{}, planned, original)
	if err != nil {
		return nil, err
	}
	if account := planned.Get("initialization.user_account"); t.kind == machine.Container {
		source.Params = api.Params{}
		for param, text := range map[string]string{"password": account.Get("password").Text(), "ssh-public-keys": arg{shape: isList, separator: "\n"}.textOf(account.Get("keys"))} {
			if text != "" {
				source.Params[param] = text
			}
		}
	}
	asked.Source, asked.RandomIDs = source, randomIDs(c.Settings)
	t.complete(c, asked, planned, original)
	return asked, nil
}

// request returns the planned create or change in the driver's terms.
func (t *guestType) request(ctx context.Context, c *dialect.Call, ref proxmox.Ref) (*change, error) {
	if c.Prior().IsNull() {
		return t.creation(ctx, c)
	}
	prior, planned := c.Prior(), c.Planned()
	live, err := pveguest.Driver(c).ReadGuest(ctx, ref)
	if err != nil {
		return nil, err
	}
	asked, err := t.translate(prior, planned, live)
	if err != nil {
		return nil, err
	}
	t.complete(c, asked, planned, live)
	if asked.Migrate = planned.Get("node_name").Text() != "" && !planned.Get("node_name").Equal(prior.Get("node_name")); !asked.Migrate {
		asked.Nodes = nil
	}
	return asked, nil
}

// complete adds what is not a key.
func (t *guestType) complete(c *dialect.Call, asked *change, planned value, live proxmox.Guest) {
	if node := planned.Get("node_name").Text(); node != "" {
		asked.Nodes = []string{node}
	}
	if asked.Template {
		asked.Power = proxmox.PowerOff
	} else if planned.Get("started").Bool() {
		asked.Power = proxmox.PowerOn
	}
	if planned.Get("reboot_after_update").Raw == false {
		asked.Restart = proxmox.RestartLater
	}
	asked.Shutdown = t.grace(planned, pveguest.HasAgent(live) && answered(c.Prior()))
	for slot, image := range asked.images {
		disk := asked.Disks[slot]
		disk.Import = func(ctx context.Context, node string, vmid int) (string, error) {
			return importImage(ctx, c, node, vmid, image, disk.Storage, disk.Format)
		}
		asked.Disks[slot] = disk
	}
}

// limit adds up the timeouts with these names.
func limit(values value, names ...string) (sum time.Duration) {
	for _, name := range names {
		sum += time.Duration(values.Get("timeout_"+name).Int()) * time.Second
	}
	return sum
}

// grace is how long a guest has to shut down. A VM whose agent has never answered may not hear the request at all.
func (t *guestType) grace(values value, listens bool) time.Duration {
	switch {
	case t.kind == machine.Container:
		return max(limit(values, "delete")-5*time.Second, time.Second)
	case listens:
		return max(limit(values, "shutdown_vm"), time.Second)
	}
	return min(max(limit(values, "shutdown_vm"), time.Second), machine.DefaultShutdownTimeout)
}

// within bounds work by the timeouts with these names, and says so if they run out.
func within(ctx context.Context, values value, names []string, work func(context.Context) error) error {
	return pveguest.Within(ctx, limit(values, names...), "timeout_"+names[0], work)
}

func (t *guestType) create(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	planned := c.Planned()
	asked, err := t.creation(ctx, c)
	if err != nil {
		return err
	}
	timeouts := []string{map[bool]string{false: "create", true: "clone"}[asked.cloned]}
	if asked.Power == proxmox.PowerOn {
		timeouts = append(timeouts, "start", "start_vm")
	}
	var g proxmox.Guest
	err = within(ctx, planned, timeouts, func(ctx context.Context) (err error) {
		g, err = pveguest.Driver(c).CreateGuest(ctx, asked.Desired)
		return err
	})
	if err == nil && planned.Get("reboot").Bool() && g.State == machine.Running {
		g, err = t.reboot(ctx, c, g, planned)
	}
	if g.ID == "" {
		return asked.blame(err)
	} else if failed := t.store(c, d, g, planned, false); err != nil || failed != nil {
		return cmp.Or(asked.blame(err), failed)
	}
	t.sealPassword(c, planned)
	return t.awaitAddresses(ctx, c, d, g, planned)
}

// reboot restarts a new VM, once it is up if it has an agent to say so.
func (t *guestType) reboot(ctx context.Context, c *dialect.Call, g proxmox.Guest, planned value) (proxmox.Guest, error) {
	interfaces := t.await(ctx, c, g, planned)
	want := proxmox.Desired{Kind: t.kind, Power: proxmox.PowerOn, RestartFor: []string{"reboot"}, Shutdown: t.grace(planned, len(interfaces) > 0)}
	err := within(ctx, planned, []string{"reboot", "shutdown_vm"}, func(ctx context.Context) error {
		restarted, _, err := pveguest.Driver(c).UpdateGuest(ctx, proxmox.Ref{ID: g.ID, VMID: g.VMID, Kind: t.kind}, want)
		if restarted.ID != "" {
			g = restarted
		}
		return err
	})
	return g, err
}

// sealPassword notes the cloud-init password that the VM now has.
func (t *guestType) sealPassword(c *dialect.Call, planned value) {
	password := planned.Get(passwordPath).Text()
	if password == maskedPassword && c.Private.Notes[passwordNote] == "" {
		password = c.Config().Get(passwordPath).Text()
	}
	if password == "" {
		delete(c.Private.Notes, passwordNote)
	} else if password != maskedPassword && t.kind == machine.VM {
		c.Private.Notes[passwordNote] = reconcile.SealSecret(password)
	}
}

func (t *guestType) update(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	planned, ref := c.Planned(), t.ref(c.Private.Identity, dialect.Before(d))
	asked, err := t.request(ctx, c, ref)
	if err != nil {
		return err
	}
	timeouts := []string{"update"}
	if t.kind == machine.VM {
		timeouts = []string{"reboot", "shutdown_vm", "start_vm"}
		if len(asked.Disks) > 0 {
			timeouts = append([]string{"move_disk"}, timeouts...)
		}
		if asked.Migrate {
			timeouts = append([]string{"migrate"}, timeouts...)
		}
	}
	var g proxmox.Guest
	var done machine.Plan
	err = within(ctx, planned, timeouts, func(ctx context.Context) (err error) {
		g, done, err = pveguest.Driver(c).UpdateGuest(ctx, ref, asked.Desired)
		return err
	})
	if c.WarnOf(done.Notes); g.ID != "" {
		c.Private.Identity = g.ID
	}
	if err != nil {
		return asked.blame(err)
	}
	t.sealPassword(c, planned)
	if err := t.store(c, d, g, planned, false); err != nil {
		return err
	} else if planned.Get(t.addresses[1]).IsUnknown() {
		return t.awaitAddresses(ctx, c, d, g, planned)
	} else if done.Boots && t.reportedAddress(dialect.Before(d)) != "" {
		// What depends on the guest finds it up. The plan has promised its old addresses.
		t.await(ctx, c, g, planned)
	}
	return nil
}

func (t *guestType) delete(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	prior, ref := c.Prior(), t.ref(c.Private.Identity, dialect.Of(d))
	removal, timeouts := proxmox.Removal{Shutdown: t.grace(prior, true)}, []string{"delete", "update"}
	if t.kind == machine.VM {
		removal.KeepJobs, removal.Unreferenced = !prior.Get("purge_on_destroy").Bool(), prior.Get("delete_unreferenced_disks_on_destroy").Bool()
		timeouts = []string{"stop_vm", "shutdown_vm"}
		// Without an agent that answers, nothing may come of asking.
		if prior.Get("stop_on_destroy").Bool() || !answered(prior) && !prior.Get("agent.enabled").Bool() {
			removal.Shutdown = 0
		} else {
			removal.Shutdown = t.grace(prior, answered(prior))
		}
	}
	return within(ctx, prior, timeouts, func(ctx context.Context) error { return pveguest.Driver(c).DeleteGuest(ctx, ref, removal) })
}
