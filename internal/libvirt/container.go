package libvirt

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/libvirt/dial"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/reconcile"
)

// A container is a domain of libvirt's LXC driver, which has a connection of its
// own. It has the marker, the slots and the life of a VM. A slot's target is a
// path in the container, a disk is a tree (tree.go), and the seed is a script.

// containerVersion is the UUID version of the containers that guestform makes. It
// tells one that cannot be seen, for want of the driver, from one that is gone.
const containerVersion = 8

func newID(kind machine.Kind) uuid.UUID {
	id := uuid.New()
	if kind == machine.Container {
		id[6] = id[6]&0x0f | containerVersion<<4
	}
	return id
}

// absentError says why a host has no containers that this user can see.
type absentError struct{ error }

func isAbsent(err error) bool { return errors.As(err, new(absentError)) }

// as returns the connection to the driver for this kind of machine. Either serves
// storage and networks.
func (c *conn) as(ctx context.Context, kind machine.Kind) (*conn, error) {
	if kind != machine.Container {
		return c.connect(ctx)
	}
	if c.cfg.Target.Session() {
		return nil, absentError{fmt.Errorf("%s cannot run containers, as libvirt's LXC driver runs only as root: use qemu:///system, "+
			"after `sudo usermod -aG libvirt $USER` and a new login", c.URL())}
	}
	c.lxc.mu.Lock()
	defer c.lxc.mu.Unlock()
	if c.lxc.absent == nil && (c.lxc.rpc == nil || !c.lxc.rpc.IsConnected()) {
		rpc, err := c.cfg.Target.Containers().Connect(ctx)
		// A remote host's relay has many ways to say that there is no such driver.
		if errors.Is(err, dial.ErrNoContainers) || isAnswer(err) || err != nil && ctx.Err() == nil && !c.cfg.Target.Local() && !dial.Unreached(err) {
			c.lxc.absent = absentError{err}
		} else if err != nil {
			return nil, err
		}
		c.lxc.rpc = rpc
	}
	if c.lxc.absent != nil {
		return nil, c.lxc.absent
	}
	return &conn{Driver: c.Driver, rpc: c.lxc.rpc, host: c.host, containers: true}, nil
}

// connectFor is connect, for a machine or image of this kind.
func (d *Driver) connectFor(ctx context.Context, kind machine.Kind) (*conn, error) {
	c, err := d.connect(ctx)
	if err != nil || kind != machine.Container {
		return c, err
	}
	if c, err = c.as(ctx, kind); err != nil {
		return nil, &machine.ArgError{Arg: "kind", Err: err}
	}
	return c, nil
}

// CheckContainers says why the host's containers cannot be seen, if that is so.
func (d *Driver) CheckContainers(ctx context.Context) error {
	c, err := d.connect(ctx)
	if err == nil {
		_, err = c.as(ctx, machine.Container)
	}
	return err
}

// both returns a connection for VMs and, where the host has any, one for containers.
func (c *conn) both() ([]*conn, error) {
	vms, err := c.as(context.Background(), machine.VM)
	if err != nil {
		return nil, err
	}
	containers, err := c.as(context.Background(), machine.Container)
	if isAbsent(err) {
		return []*conn{vms}, nil
	}
	return []*conn{vms, containers}, err
}

func (c *conn) kind() machine.Kind {
	if c.containers {
		return machine.Container
	}
	return machine.VM
}

// named finds a machine of either kind.
func (c *conn) named(name string) (*conn, virt.Domain, error) {
	all, err := c.both()
	if err != nil {
		return nil, virt.Domain{}, err
	}
	for _, on := range all {
		if err := on.finishRenames(); err != nil {
			return nil, virt.Domain{}, err
		}
		if dom, err := on.rpc.DomainLookupByName(name); !isCode(err, virt.ErrNoDomain) {
			return on, dom, err
		}
	}
	return nil, virt.Domain{}, machine.ErrNotFound
}

// findContainer looks among the containers for an id that no VM has.
func (c *conn) findContainer(ctx context.Context, id uuid.UUID) (*conn, virt.Domain, error) {
	on, err := c.as(ctx, machine.Container)
	if isAbsent(err) && id.Version() != containerVersion {
		err = machine.ErrNotFound
	}
	if err != nil {
		return nil, virt.Domain{}, err
	}
	dom, err := on.rpc.DomainLookupByUUID(virt.UUID(id))
	if isCode(err, virt.ErrNoDomain) {
		if err = on.finishRenames(); err == nil {
			dom, err = on.rpc.DomainLookupByUUID(virt.UUID(id))
		}
	}
	return on, dom, err
}

// checkContainer refuses what a container cannot honour, and notes what it only records.
func (c *conn) checkContainer(plan *machine.Plan, spec machine.Spec, have machine.Spec) error {
	var faults machine.Faults
	if spec.Firmware != "" {
		faults.Add(machine.Argf("firmware", "a container runs on its host's kernel, and has no firmware: remove firmware"))
	}
	if fragment, err := parseFragment(spec.LibvirtXML); err == nil && fragment.SelectElement("idmap") != nil {
		faults.Add(machine.Argf("libvirt", "the fragment sets <idmap>, which guestform manages: use privileged instead"))
	}
	sized, mounted := spec.Disk != 0 && spec.Disk != have.Disk, map[string]string{}
	for _, name := range sortedNames(spec.Disks) {
		disk := spec.Disks[name]
		top, _, _ := strings.Cut(strings.TrimPrefix(disk.Path, "/"), "/")
		switch at := disk.Path; {
		case disk.Volume != "":
			faults.Add(machine.Argf("disks", "disk %q attaches a volume, which is a blank disk that a container cannot mount: give it a size instead", name))
		case !path.IsAbs(at) || at == "/" || at != path.Clean(at):
			faults.Add(machine.Argf("disks", `disk %q needs the path at which the container mounts it, such as path = "/srv/data", without a final slash`, name))
		case top == "dev" || top == "proc" || top == "sys" || top == "run" || "/"+top == cloudinit.ContainerDir:
			faults.Add(machine.Argf("disks", "disk %q would be mounted at %s, where the container has mounts of its own: choose another path", name, at))
		case mounted[at] != "":
			faults.Add(machine.Argf("disks", "disks %q and %q are both mounted at %s: give each its own path", mounted[at], name, at))
		}
		mounted[disk.Path], sized = name, sized || !reconcile.Fulfils(have.Disks[name].Size, disk.Size)
	}
	if sized {
		plan.Notef("Containers on libvirt have no limit on disk space",
			"Their disks are directories in the storage pool. The sizes in disk and disks are recorded, and only Proxmox enforces them.")
	}
	if spec.Privileged && !have.Privileged {
		plan.Notef(fmt.Sprintf("Container %q is privileged", spec.Name),
			"Root in it is root on %s, and can take that host over. Run only what you trust there, or remove privileged.", c.host.name)
	}
	return faults.Err()
}

// checkContainerChange is checkContainer for one that is as have says.
func (u *update) checkContainerChange(ctx context.Context, have machine.Spec) error {
	if err := u.checkContainer(&u.Plan, u.want, have); err != nil {
		return err
	}
	if u.move && u.g.marker.Adopted {
		return machine.Argf("storage", "guestform did not make this container, and leaves its root where it is: remove storage")
	}
	if !u.deliver || u.inputs.NeedsCloudInit() == "" {
		return nil
	}
	// If this computer no longer has the image, the boot script finds what it lacks.
	img, _ := u.locate(ctx, u.imageRequest(u.want.Image, "", machine.Container), false, "")
	return u.checkRoot(new(machine.Plan), u.want, img)
}

// checkRoot refuses an archive that lacks what spec needs. One that is not on this
// computer yet is checked when it is, or else by the boot script.
func (c *conn) checkRoot(plan *machine.Plan, spec machine.Spec, img located) error {
	if img.local.Path == "" {
		return nil
	}
	root, err := c.cfg.Images.Root(img.local)
	if err != nil {
		return &machine.ArgError{Arg: "image", Err: err}
	}
	if arg := spec.CloudInit.NeedsCloudInit(); arg != "" && !root.CloudInit {
		return machine.Argf(arg, "the image has no cloud-init, so it cannot honour %s: remove that and set the container up over SSH as root, "+
			`or use an image with cloud-init, such as a "cloud" variant`, arg)
	}
	if len(spec.NICs) > 0 && !root.Networking && spec.CloudInit.NetworkConfig == "" {
		return machine.Argf("image", "the image has none of systemd-networkd, NetworkManager and ifupdown, so it would get no address: use another")
	}
	if !root.SSHServer && spec.CloudInit.UserData == "" && spec.CloudInit.VendorData == "" && len(spec.NICs) > 0 {
		if spec.Settings.WaitFor == machine.WaitSSH {
			return machine.Argf("wait_for", `the image has no SSH server to wait for: use one that has, such as a Proxmox "standard" template`)
		}
		plan.Notef(fmt.Sprintf("Container %q will take no SSH logins", spec.Name),
			`Its image has no SSH server. Use one that has, such as a Proxmox "standard" template, or install one from user_data.`)
	}
	return nil
}

// draftContainer gives g, which has a VM's marker so far, a container's slots and mounts.
func (c *conn) draftContainer(ctx context.Context, g *guest, p pool, spec machine.Spec) error {
	m := &g.marker
	m.Root.Target, m.Root.Volume = "/", p.ref(newVolumeName(spec.Name, rootName, treeExtension))
	m.Seed.Target, m.Seed.Volume = cloudinit.ContainerScript, p.ref(c.newSeedName(spec.Name))
	if err := setFragment(g.def, nil, "", spec.LibvirtXML); err != nil {
		return err
	}
	if _, err := c.assignSlots(ctx, g, m, p, spec, sortedNames(spec.Disks)); err != nil {
		return err
	}
	return c.setMounts(g.def, marker{}, *m)
}

// provideContainer makes the volumes that a new container's marker lists.
func (c *conn) provideContainer(ctx context.Context, g *guest, p pool, root base, seed []byte) error {
	c.cfg.Progress.Step(g.dom.Name, "unpacking the image")
	if err := c.unpackTree(ctx, g, p, g.marker.Root.Volume.Name, root.file.path); err != nil {
		return err
	}
	for _, s := range g.marker.Disks {
		if err := c.createTree(ctx, g, p, s.Volume.Name); err != nil {
			return err
		}
	}
	if err := c.createSeed(ctx, g, p, g.marker.Seed.Volume.Name, seed); err != nil {
		return err
	}
	return c.createLog(ctx, g, g.marker.Console)
}

// createLog makes a container's log, without which it does not start.
func (c *conn) createLog(ctx context.Context, g *guest, ref volumeRef) error {
	p, err := c.lookupPool(ref.Pool)
	if err != nil {
		return err
	}
	return c.createOwned(ctx, p, ref.Name, rootOf(g.def), nil)
}

// renewLog empties a container's log before a start, or a wait would read the last
// boot's outcome in it.
func (c *conn) renewLog(g *guest) error {
	if g.marker.Console.isZero() {
		return nil
	}
	ctx := context.Background()
	if err := c.deleteVolume(ctx, g.marker.Console); err != nil {
		return err
	}
	return c.createLog(ctx, g, g.marker.Console)
}

// askContainerToStop tries /run/initctl, and then the signals on which systemd and
// BusyBox's init power off. libvirt's own signal makes the one restart itself, and
// the other the container.
func (c *conn) askContainerToStop(g *guest) {
	// This succeeds even where there is no such file. The state shows what worked.
	_ = c.rpc.DomainShutdownFlags(g.dom, virt.DomainShutdownInitctl)
	// libvirt counts real-time signals from the kernel's first, so its sixth is glibc's SIGRTMIN+4.
	for _, signal := range []virt.DomainProcessSignal{virt.DomainProcessSignalRt6, virt.DomainProcessSignalPwr} {
		_ = c.rpc.DomainSendProcessSignal(g.dom, 1, uint32(signal), 0)
	}
}
