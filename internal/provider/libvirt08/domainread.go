package libvirt08

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/beevik/etree"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

// sighting is a definition as arguments.
type sighting struct {
	domain
	drives []drive
}

func (s *site) sight(ctx context.Context, text string) (sighting, error) {
	root, err := parseXML(text)
	if err != nil {
		return sighting{}, err
	}
	return s.sightOf(ctx, root)
}

func (s *site) sightOf(ctx context.Context, root *etree.Element) (sighting, error) {
	drives, err := s.attachedIn(ctx, root)
	return sighting{decode(root), drives}, err
}

// visit looks at the domain that has had these values.
func visit(ctx context.Context, c *dialect.Call, id string, had domain) (*site, libvirt.Domain, sighting, error) {
	s := newSite(virtshared.Driver(c))
	dom, err := s.driver.ReadDomain(ctx, id)
	if err != nil {
		return nil, dom, sighting{}, err
	}
	now, err := s.sight(ctx, dom.XML)
	if err != nil {
		return nil, dom, now, err
	}
	sources, err := s.sourcesOf(ctx, had.Disks)
	s.attached = now.drives
	for _, a := range now.drives {
		if !slices.Contains(sources, a.source) {
			s.foreign = append(s.foreign, a.dev)
		}
	}
	return s, dom, now, err
}

func (s *site) sourcesOf(ctx context.Context, disks []disk) (sources []string, err error) {
	sources = make([]string, len(disks))
	for i, k := range disks {
		if sources[i], err = s.sourceOf(ctx, k); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

func readDomain(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	had, err := load[domain](c.Change.Prior)
	if err != nil {
		return err
	}
	s, dom, now, err := visit(ctx, c, d.Id(), had)
	if err != nil {
		return err
	}
	d.SetId(dom.ID)
	c.Private.Identity, c.Private.Incomplete, c.Private.Unfinished = dom.ID, dom.Incomplete, dom.Unfinished
	var next domain
	if had.Name == "" {
		c.Private.Notes[importedNote] = "yes"
		next, err = s.imported(ctx, now)
	} else {
		next, err = s.drifted(ctx, c, had, now)
	}
	if err == nil {
		next, err = s.completed(ctx, next, now, isMap(d.Get("cpu")))
	}
	if err != nil {
		return err
	}
	next.Running, next.Autostart = dom.State == machine.Running, dom.Autostart
	if err := s.refreshAddresses(ctx, c, dom, &next); err != nil {
		return err
	}
	return store(c, d, had, next)
}

func (s *site) imported(ctx context.Context, now sighting) (d domain, err error) {
	d = now.domain
	d.Disks, err = s.driftedDisks(ctx, nil, now.drives, true)
	return d, err
}

// drifted returns had, with the domain's values where it differs and no stylesheet is the cause.
func (s *site) drifted(ctx context.Context, c *dialect.Call, had domain, now sighting) (domain, error) {
	plain, styled, err := s.expected(ctx, had)
	if machine.Blamed(err) == virtshared.StylesheetPath {
		// A refresh that failed would keep the domain from being destroyed.
		c.Warn("Changes made by hand were not looked for", "Domain %q: %s", had.Name, err)
		return had, nil
	} else if err != nil {
		return had, err
	}
	ignored := append(plain.meanings().differ(styled.meanings()), had.unwatched(now)...)
	next, err := overlay(had, now.domain, slices.DeleteFunc(plain.meanings().differ(now.meanings()), func(name string) bool { return slices.Contains(ignored, name) }))
	if err != nil {
		return had, err
	}
	if slices.Equal(diskFacts(plain.drives), diskFacts(styled.drives)) {
		if next.Disks, err = s.driftedDisks(ctx, had.Disks, now.drives, false); err != nil {
			return had, err
		}
	}
	next.NICs = driftedNICs(had.NICs, styled.NICs, now.NICs)
	return next, nil
}

// expected returns what d's definition says, before its stylesheet and after.
func (s *site) expected(ctx context.Context, d domain) (plain, styled sighting, err error) {
	text, err := s.render(ctx, d)
	if err == nil {
		plain, err = s.sight(ctx, text)
	}
	if err != nil || only(d.XML).XSLT == "" {
		return plain, plain, err
	}
	if text, err = virtshared.Transform(ctx, only(d.XML).XSLT, text); err == nil {
		styled, err = s.sight(ctx, text)
	}
	return plain, styled, err
}

// unwatched names the arguments in which the domain may differ from d with no change planned.
func (d domain) unwatched(now sighting) (arguments []string) {
	// What the files leave out is libvirt's to fill in. So is much that follows from a stylesheet's edits.
	styled, values := only(d.XML).XSLT != "", attributesOf(d)
	for name, follows := range map[string]bool{
		"boot_device": true, "graphics": true, "video": true, "console": true, "tpm": true, "filesystem": false,
		"firmware": false, "nvram": false, "cpu": false, "machine": false, "cloudinit": false, "coreos_ignition": false,
	} {
		if values[name] == nil || styled && follows {
			arguments = append(arguments, name)
		}
	}
	// Upstream takes a TPM's model, and does not set it.
	chip := only(d.TPM).effective()
	chip.Model = only(now.TPM).effective().Model
	for name, same := range map[string]bool{
		"machine": isVersionOf(now.Machine, d.Machine), "tpm": len(now.TPM) > 0 && chip == now.TPM[0].effective(),
		"fw_cfg_name": d.Ignition == "", "graphics": !hasDisplay(now.Arch) && len(now.Graphics) == 0,
		"nvram": d.Firmware == "" || only(d.NVRAM).File == only(now.NVRAM).File,
		// libvirt can choose the firmware whose path it was given, and then says that it did.
		"firmware": now.Firmware == "" && len(now.NVRAM) > 0,
		// Older releases gave the seed no serial number.
		"cloudinit": slices.ContainsFunc(now.drives, func(a drive) bool { return a.source == seedKey(d.CloudInit) }),
	} {
		if same {
			arguments = append(arguments, name)
		}
	}
	return arguments
}

func diskFacts(drives []drive) (facts []string) {
	for _, a := range drives {
		if a.isDisk() {
			facts = append(facts, spell([]any{a.source, a.bus == "scsi", a.wwn}))
		}
	}
	return facts
}

// driftedDisks leaves out the disks that were added by hand. Where one of had is
// missing, as under a snapshot's overlay, it lists them all, so that the plan shows what would go.
func (s *site) driftedDisks(ctx context.Context, had []disk, drives []drive, all bool) (disks []disk, err error) {
	sources, err := s.sourcesOf(ctx, had)
	if err != nil {
		return nil, err
	}
	drives = slices.DeleteFunc(slices.Clone(drives), func(a drive) bool { return !a.isDisk() })
	var kept []drive
	for _, source := range sources {
		if i := slices.IndexFunc(drives, func(a drive) bool { return a.source == source }); i >= 0 {
			kept = append(kept, drives[i])
		}
	}
	if all || len(kept) < len(had) {
		kept = drives
	}
	for _, a := range kept {
		var k disk
		if i := slices.Index(sources, a.source); i < 0 {
			k, err = s.diskOf(ctx, a)
		} else if k = had[i]; a.device != "cdrom" {
			if k.SCSI = a.bus == "scsi"; k.SCSI && !sameWWN(k.WWN, a.wwn) {
				k.WWN = a.wwn
			}
		}
		if disks = append(disks, k); err != nil {
			return nil, err
		}
	}
	return disks, nil
}

func sameWWN(a, b string) bool {
	return strings.EqualFold(strings.TrimPrefix(a, "0x"), strings.TrimPrefix(b, "0x"))
}

// driftedNICs leaves out the NICs that were added by hand or by a stylesheet.
func driftedNICs(had, styled, now []nic) (nics []nic) {
	withMAC := func(among []nic, mac string) int {
		return slices.IndexFunc(among, func(n nic) bool { return mac != "" && strings.EqualFold(n.MAC, mac) })
	}
	for i, n := range had {
		at, expected := withMAC(now, n.MAC), withMAC(styled, n.MAC)
		if expected < 0 && len(styled) >= len(had) {
			expected = i
		}
		if at < 0 && i < len(now) && withMAC(had, now[i].MAC) < 0 {
			at, n.MAC = i, now[i].MAC
		}
		switch untouched := expected >= 0 && styled[expected].plug() == n.plug(); {
		case at < 0 && untouched:
			continue
		case at >= 0 && untouched && now[at].plug() != n.plug():
			moved := now[at]
			moved.MAC, moved.Wait, moved.Hostname, moved.Addresses = n.MAC, n.Wait, n.Hostname, n.Addresses
			n = moved
		}
		nics = append(nics, n)
	}
	return nics
}

// completed fills in what libvirt has chosen for the arguments that d leaves open.
func (s *site) completed(ctx context.Context, d domain, now sighting, cpuIsMap bool) (domain, error) {
	d.Arch, d.Emulator = cmp.Or(d.Arch, now.Arch), cmp.Or(d.Emulator, now.Emulator)
	if alias := defaultMachine(d.Arch); d.Machine == "" && isVersionOf(now.Machine, alias) {
		d.Machine = alias
	}
	d.Machine = cmp.Or(d.Machine, now.Machine)
	if only(d.CPU).Mode == "" && !cpuIsMap {
		d.CPU = now.CPU
	}
	if given, chosen := only(d.NVRAM), only(now.NVRAM); len(now.NVRAM) > 0 {
		d.NVRAM = []nvram{{cmp.Or(given.File, chosen.File), cmp.Or(given.Template, chosen.Template)}}
	}
	d.NICs = slices.Clone(d.NICs)
	for i, n := range d.NICs {
		if n.plug().kind != toNetwork {
			continue
		}
		if network, err := s.network(ctx, n.plug().name); err == nil {
			d.NICs[i].Network = network.Name
			if !strings.EqualFold(n.NetworkID, network.ID) {
				d.NICs[i].NetworkID = network.ID
			}
		} else if !errors.Is(err, machine.ErrNotFound) {
			return d, err
		}
	}
	return d, nil
}

func (s *site) network(ctx context.Context, uuidOrName string) (n libvirt.DefinedNetwork, err error) {
	n, known := s.networks[uuidOrName]
	if !known {
		if n, err = s.driver.ReadDefinedNetwork(ctx, uuidOrName); err == nil {
			s.networks[uuidOrName] = n
		}
	}
	return n, err
}
