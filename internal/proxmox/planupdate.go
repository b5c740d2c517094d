package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// markerGrowth is the room kept in a description for what a guest reports.
const markerGrowth = 600

// update is a checked change to one machine.
type update struct {
	execution
	change
	target
	// next is the marker that the change ends with.
	next    marker
	oldName string
	// wantsAgent says that the seed installs the guest agent.
	wantsAgent bool
	// tidying deletes the seed's upload, beside the steps before the commit.
	tidying errgroup.Group
}

// PlanUpdate implements machine.Machines.
func (d *Driver) PlanUpdate(ctx context.Context, id string, spec machine.Spec, hints machine.Hints) (machine.Plan, error) {
	d.expected.hint(hints)
	g, _, err := d.observe(ctx, id, true)
	if err != nil {
		return machine.Plan{}, err
	}
	u, err := d.prepare(ctx, g, spec, intent{Hints: hints})
	if err != nil {
		return machine.Plan{}, err
	}
	return u.Plan, nil
}

// intent says why a change is being worked out.
type intent struct {
	machine.Hints
	// apply says that it will be made now.
	apply bool
	// node is where a new machine was placed.
	node string
}

// prepare works out the change to an observed guest, and checks that it can be made.
func (d *Driver) prepare(ctx context.Context, g *guest, want machine.Spec, why intent) (*update, error) {
	want.Kind = cmp.Or(want.Kind, machine.VM)
	var notes machine.Plan
	if err := validate(&notes, want, d.isRoot()); err != nil {
		return nil, err
	}
	if g.isTemplate() {
		return nil, fmt.Errorf("guest %d has been turned into a template: let go of it with `guestform state rm ADDRESS`", g.vmid)
	}
	if g.marker.Incomplete && want.Disk == 0 {
		want.Disk = max(machine.DefaultDisk, g.drive(g.marker.Root).size())
	}
	g.adoptDiskNames(want)
	known, err := d.gather(ctx, &notes, g, want, why)
	if err != nil {
		return nil, err
	}
	u := &update{oldName: g.name(), target: target{want: want, links: known.links, before: g.marker.clone(), volumes: map[string]string{}}}
	u.execution = execution{Driver: d, g: g, made: &u.course, subject: want.Name, grace: want.Settings.Timeouts.Shutdown, graceArg: "timeouts.shutdown", running: want.Running}
	if u.change, err = diff(g, known, want, why.Hints); err != nil || len(u.Replace) > 0 {
		return u, err
	}
	u.Notes = append(u.Notes, notes.Notes...)
	if u.slots, u.seedKey, err = assignSlots(g, want, u.disks.Add); err != nil {
		return nil, err
	}
	u.next = u.nextMarker()
	return u, u.check(ctx, known.node, why.node != "")
}

// adoptDiskNames gives the disks of a guest without a marker the names that want
// has for their paths, or that their serials were cut from, so that naming one
// does not delete it.
func (g *guest) adoptDiskNames(want machine.Spec) {
	for old, s := range g.dataDisks() {
		_, kept := want.Disks[old]
		for name, disk := range want.Disks {
			options := g.drive(s.Key).options
			meant := disk.Path != "" && disk.Path == options["mp"] || len(name) > maxSerial && name[:maxSerial] == options["serial"]
			if _, has := g.marker.Disks[name]; g.marker.Adopted && !kept && !has && meant {
				delete(g.marker.Disks, old)
				g.marker.Disks[name] = s
				break
			}
		}
	}
}

func (d *Driver) gather(ctx context.Context, notes *machine.Plan, g *guest, want machine.Spec, why intent) (known facts, err error) {
	m := g.marker
	if known.sameImage = m.Adopted || m.HasImage(want.Image); !known.sameImage && want.Kind == g.kind {
		// The same bytes under another name are no reason to replace a machine.
		src, err := d.locate(ctx, machine.ImageSpec{Source: want.Image, Kind: g.kind}, false, "")
		if err != nil {
			return known, &machine.ArgError{Arg: "image", Err: err}
		}
		known.sameImage = src.content() != "" && src.content() == m.Content
	}
	known.booted = m.Started || m.Provisioned || m.Adopted || g.state != machine.Stopped || !m.Incomplete && d.wasStarted(ctx, g)
	known.node = cmp.Or(why.node, g.node)
	if why.node == "" && (!allows(want.Nodes, g.node) || want.Spread != m.Spread || d.checkSpan(ctx, g, want.NICs) != nil) {
		if known.node, err = d.destination(ctx, notes, g, want, why.apply); err != nil {
			return known, err
		}
	} else if !slices.Equal(want.Nodes, m.Nodes) {
		if _, err := d.allowedNodes(ctx, want.Nodes); err != nil {
			return known, err
		}
	}
	if root := g.drive(m.Root); root.isLinked() {
		s, _, err := d.storageOn(ctx, g.node, root.storage())
		if err != nil {
			return known, err
		}
		known.tied = !s.shared
	}
	known.links, err = d.resolveLinks(ctx, g, known.node, want.NICs)
	return known, err
}

// wasStarted reports whether someone else may have started the VM since it was made.
func (d *Driver) wasStarted(ctx context.Context, g *guest) bool {
	if !g.isVM() {
		return false
	}
	tasks, err := api.Get[[]api.Object](ctx, d.api, api.Path("nodes", g.node, "tasks"),
		api.Params{"vmid": g.id(), "typefilter": "qmstart", "since": strconv.FormatInt(g.marker.Created, 10)})
	return err != nil || len(tasks) > 0
}

// nextMarker returns the marker of the changed machine, as far as it is known
// before the change is made.
func (u *update) nextMarker() marker {
	m, want := u.before.clone(), u.want
	m.Handle, m.Incomplete, m.Trash = u.g.handle, false, nil
	m.Disks, m.Links, m.Linked, m.Settings = u.slots, u.target.links, want.Linked, want.Settings
	m.Nodes, m.Spread, m.HA, m.Started = want.Nodes, want.Spread, want.HA, m.Started || want.Running
	m.Firewall = want.Firewall
	if u.g.isVM() {
		m.DNS = want.DNS
	}
	if u.Readdress {
		m.Seen = sighting{}
	}
	m.Raw = map[string]rawKey{}
	for key, value := range want.Proxmox {
		m.Raw[key] = rawKey{Value: value}
	}
	if m.Adopted {
		m.Seed.User = want.CloudInit.User
	} else {
		m.SetImage(want.Image)
		m.Seed.record(u.change.seed, m.Token)
	}
	return m
}

func (u *update) notes() string {
	if u.want.Description == nil {
		return u.g.notes
	}
	return *u.want.Description
}

// check refuses a change that the cluster could not make, or the login may not.
// It also finds the storage and the volumes that the change needs.
func (u *update) check(ctx context.Context, node string, fresh bool) (err error) {
	g, want := u.g, u.want
	if u.asleep && g.state == machine.Saved {
		return fmt.Errorf("it is hibernated, and Proxmox keeps it locked meanwhile: use `guestform start %s` first", g.name())
	}
	if u.rename {
		if err := checkName(want.Name); err != nil {
			return err
		}
		if u.Holder, err = u.machineHolder(ctx, want.Name); err != nil {
			return err
		}
	}
	if u.memory {
		u.noteMemory(ctx, &u.Plan, node, want)
	}
	if err := checkRoom(describe(u.notes(), u.next), markerGrowth); err != nil && !fresh {
		return err
	}
	if g.marker.Root == "" && (u.disks.GrowRoot || u.move) {
		return machine.Argf("disk", "it has no boot disk on a Proxmox storage: remove disk and storage")
	}
	if slices.Contains(u.raw, tpmKey) && g.config[tpmKey] != "" && u.before.Raw[tpmKey].Value != "" {
		return machine.Argf("proxmox", "changing %s would discard the TPM and every key sealed in it: put it back, or remove the TPM in Proxmox first", tpmKey)
	}
	if u.reseed {
		if _, err := u.inbox(ctx, node); err != nil {
			return err
		}
		if u.wantsAgent, err = u.needsAgent(ctx, want); err != nil {
			return err
		}
	}
	if u.defaults, err = u.defaultKeys(ctx, g.kind, want); err != nil {
		return err
	} else if g.marker.Adopted {
		u.defaults = nil
	}
	needsStore := u.move || u.flatten || u.reseed || u.firmware
	for _, name := range u.disks.Add {
		if want.Disks[name].Volume == "" {
			needsStore, u.volumes[name] = true, g.detached(name)
		} else if u.volumes[name], err = u.checkVolume(ctx, g.kind, node, name, want.Disks[name].Volume); err != nil {
			return err
		}
	}
	if needsStore {
		name := cmp.Or(want.Storage, g.drive(g.marker.Root).storage())
		if u.store, err = u.chooseStorage(ctx, node, name, diskContent(g.kind), want.HA); err != nil {
			return err
		}
	}
	if want.Pool != g.pool {
		if err := u.checkPool(ctx, want.Pool); err != nil {
			return err
		}
	}
	if fresh {
		return nil
	}
	if want.HA && !g.ha {
		u.noteHA(ctx, &u.Plan, node, cmp.Or(want.Storage, g.drive(g.marker.Root).storage()), want.Name)
	}
	return errors.Join(u.checkCopy(ctx), u.planGuard(ctx), u.require(ctx, u.needs()...))
}

// detached returns the volume of an own disk that someone has detached, if it is
// still there to be put back.
func (g *guest) detached(name string) string {
	s := g.marker.Disks[name]
	for _, key := range keysLike(g.config, unusedKey) {
		if s.Attached == "" && g.drive(key).volume == s.Volume && !slices.Contains(g.marker.Trash, s.Volume) {
			return s.Volume
		}
	}
	return ""
}

// needs returns the privileges that the change takes.
func (u *update) needs() []need {
	g := u.g
	disks := len(u.disks.Add)+len(u.disks.Remove)+len(u.disks.Grow) > 0 || u.disks.GrowRoot || u.move || u.flatten || u.reseed || u.firmware
	own := need{job: JobGuests, path: "/vms/" + g.id(), pool: g.pool, privileges: holding(
		reason{"VM.Config.Options", true}, reason{"VM.Config.CPU", u.cpus}, reason{"VM.Config.Memory", u.memory}, reason{"VM.Config.Disk", disks},
		reason{"VM.Config.Network", u.change.links}, reason{"VM.PowerMgmt", u.powerOff || u.Boots},
	)}
	needs := append(rawNeeds(g.kind, u.raw), own)
	if u.store.name != "" {
		needs = append(needs, storageNeed(u.store.name))
	}
	if u.Migrate != nil {
		needs = append(needs, need{job: JobMigrate, path: own.path, pool: g.pool, privileges: []string{"VM.Migrate"}})
	}
	if u.want.HA != g.ha {
		needs = append(needs, haNeed())
	}
	if pool := cmp.Or(u.want.Pool, g.pool); u.want.Pool != g.pool {
		needs = append(needs, poolNeed(pool, "Pool.Allocate"))
	}
	return needs
}
