package libvirt

import (
	"cmp"
	"context"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
)

// draft returns the definition of a new machine, and its seed.
func (c *conn) draft(ctx context.Context, spec machine.Spec, b blueprint, root base) (*guest, []byte, error) {
	id := newID(spec.Kind)
	mark, err := c.cfg.Project.NewMarker(id.String())
	if err != nil {
		return nil, nil, err
	}
	logs, err := c.consolePool(b.pool)
	if err != nil {
		return nil, nil, err
	}
	g := &guest{dom: virt.Domain{Name: spec.Name, UUID: virt.UUID(id)}, def: newDomain(b.platform)}
	if c.containers {
		if g.def = newContainer(cloudinit.ContainerScript); !spec.Privileged {
			mapIDs(g.def)
		}
	}
	g.marker = marker{
		Marker: mark, Incomplete: true, ImageDigest: root.digest, Linked: spec.Linked,
		Root: slot{
			Target: rootTarget, Volume: b.pool.ref(newVolumeName(spec.Name, rootName, formatQCOW2)), Owned: true,
			Size: cmp.Or(spec.Disk, max(machine.DefaultDisk, root.capacity.RoundUp())),
		},
		Disks:   map[string]slot{},
		Seed:    slot{Target: seedTarget, Volume: b.pool.ref(newVolumeName(spec.Name, "seed", "iso")), Owned: true},
		Console: logs.ref(newVolumeName(spec.Name, "console", "log")),
		Links:   b.links, DNS: spec.DNS, Fragment: spec.LibvirtXML, Settings: spec.Settings,
		Cluster: cluster{spec.Nodes, spec.Spread, spec.Proxmox},
	}
	m := &g.marker
	m.SetImage(spec.Image)
	m.Firewall, m.Named = spec.Firewall, true

	add(g.def, "name").SetText(spec.Name)
	add(g.def, "uuid").SetText(id.String())
	setDescription(g.def, spec.Description)
	setCPUs(g.def, spec.CPUs)
	setMemory(g.def, spec.Memory)
	setLinks(g.def, nil, b.links)

	if c.containers {
		err = c.draftContainer(ctx, g, b.pool, spec)
	} else {
		setConsoleLog(g.def, logs.path(m.Console.Name))
		err = c.draftVM(ctx, g, b, spec, root)
	}
	if err != nil {
		return nil, nil, err
	}
	record := seedRecord{Hostname: spec.Name, Declared: spec.CloudInit}
	if err := c.newInstance(m, &record, spec.CloudInit); err != nil {
		return nil, nil, err
	}
	seed, err := c.buildSeed(*m, record)
	return g, seed, err
}

// draftVM gives g its firmware and drives.
func (c *conn) draftVM(ctx context.Context, g *guest, b blueprint, spec machine.Spec, root base) error {
	m := &g.marker
	setFirmware(g.def, cmp.Or(spec.Firmware, b.platform.defaultFirmware()))
	devices := child(g.def, "devices")
	file := diskFile{path: b.pool.path(m.Root.Volume.Name), format: formatQCOW2}
	if spec.Linked {
		file.backing = &root.file
	}
	disk := diskElement(rootTarget, rootName, file)
	add(disk, "boot", "order", "1")
	devices.AddChild(disk)
	devices.AddChild(seedElement(seedTarget, b.pool.path(m.Seed.Volume.Name)))
	// The fragment goes first, since it may take disk targets of its own.
	if err := setFragment(g.def, nil, "", spec.LibvirtXML); err != nil {
		return err
	}
	names := sortedNames(spec.Disks)
	files, err := c.assignSlots(ctx, g, m, b.pool, spec, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		devices.AddChild(diskElement(m.Disks[name].Target, name, files[name]))
	}
	return nil
}
