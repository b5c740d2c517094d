package bpg

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

var (
	volumeKey  = regexp.MustCompile(`^((ide|sata|scsi|virtio|efidisk|tpmstate|mp)\d+|rootfs|` + cloudInitKey + `)$`)
	bootDrives = regexp.MustCompile(`^(ide|sata|scsi|virtio)0$`)
)

// change is a request, with what it was translated from.
type change struct {
	pveguest.Request
	// images are the disks to fill from a file that the API cannot import, by slot.
	images map[string]string

	before, want *encoding
	// live is the guest, or what a new one is cloned from.
	live          view
	isNew, cloned bool
	// blind says that what it is cloned from is yet to be made.
	blind bool
}

// translate returns the keys that differ between two sets of values. prior is null for a new guest.
func (t *guestType) translate(prior, planned value, live proxmox.Guest) (*change, error) {
	c := &change{live: viewOf(live, prior, planned), images: map[string]string{}, isNew: prior.IsNull(), cloned: !planned.Get("clone").IsUnset()}
	c.Desired = proxmox.Desired{Kind: t.kind, Set: map[string]string{}, Disks: map[string]proxmox.Disk{}, Template: planned.Get("template").Bool()}
	rows := t.rows
	c.blind = c.cloned && live.Config == nil
	if c.before = (&encoding{}); !c.isNew {
		if c.cloned && !prior.Has("clone") {
			prior = disown(rows, prior, planned, true)
		}
		c.before = encode(rows, withImplied(rows, prior, func(string) bool { return !c.cloned }), c.live)
		c.Template = c.Template || c.cloned && !prior.Get("template").Bool() && live.Config.Bool("template")
		c.VMID = live.VMID
	} else if c.VMID = max(planned.Get("vm_id").Int(), 0); c.cloned {
		rows, c.live.gaps = ownRows(rows, planned), true
	}
	c.want = encode(rows, withImplied(rows, planned, func(name string) bool { return !c.cloned || prior.Has(name) }), c.live)

	keys := slices.Concat(slices.Collect(maps.Keys(c.before.keys)), slices.Collect(maps.Keys(c.want.keys)))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		was, now := c.before.keys[key], c.want.keys[key]
		if was.same(now) || now.open || !now.exists() && c.want.partial {
			continue
		} else if err := c.key(key, was, now); err != nil {
			return nil, err
		}
	}
	if c.isNew && c.cloned {
		c.dropInherited(t.rows, planned)
	} else if c.isNew && t.kind == machine.VM && c.Set["boot"] == "" {
		c.defaultBootOrder(planned)
	}
	for _, misfit := range c.want.misfits {
		if !slices.Contains(c.before.misfits, misfit) {
			c.Notef("An option does not apply to its disk", "Proxmox has no %s. Remove it, or use a scsi interface.", misfit)
		}
	}
	return c, nil
}

// key takes one key from was to now.
func (c *change) key(key string, was, now setting) error {
	text, live := now.spell(key), c.live.keys[key]
	switch {
	case volumeKey.MatchString(key):
		return c.volume(key, was, now)
	case key == runningKey:
		if text == "0" {
			c.Power = proxmox.PowerOff
		}
	case key == poolKey:
		c.Pool = &text
	case key == "template", key == "unprivileged" && c.cloned, key == "hostname" && text == "", key == "cipassword" && text == maskedPassword:
	case c.Kind == machine.Container && pveguest.FamilyOf(key) == "net" && !now.device && !was.device:
		if c.blind {
			break
		} else if live == nil || !c.cloned {
			c.Notef("An ip_config has no network interface", "initialization.ip_config number %d has no effect until there is a network_interface for it.", indexOf(key)+1)
			break
		}
		now.known = append(now.known, "hwaddr")
		c.Set[key] = over(live, was, now).spell(key)
	case !now.exists() || was.device && !now.device:
		c.Drop = append(c.Drop, key)
	case key == "ivshmem" && c.VMID != 0:
		c.Set[key] = fmt.Sprintf("%s,name=vm-%d-ivshmem", text, c.VMID)
	case key == "smbios1" && now.options["uuid"] == "" && (c.isNew && !c.cloned || !c.isNew && live["uuid"] == ""):
		// Proxmox makes one up only for a VM that is given no smbios1.
		c.Set[key] = text + ",uuid=" + uuid.NewString()
	case c.isNew || key == "boot" || key == "smbios1":
		c.Set[key] = text
	default:
		c.Set[key] = over(live, was, now).spell(key)
	}
	return nil
}

// over returns now with the guest's options that no argument speaks for.
func over(live api.Object, was, now setting) setting {
	merged := setting{options: api.Object{}, known: slices.Clone(now.known)}
	maps.Copy(merged.options, now.options)
	for _, name := range slices.Sorted(maps.Keys(live)) {
		if name != wholeValue && name != "" && !slices.Contains(now.known, name) && !slices.Contains(was.known, name) {
			merged.options[name], merged.known = live[name], append(merged.known, name)
		}
	}
	return merged
}

// dropInherited removes from a new clone what its own arguments take the place of.
func (c *change) dropInherited(rows []arg, planned value) {
	for _, a := range rows {
		keys, v := []string{a.key}, planned.Get(a.name)
		if a.shape == isBlock {
			keys = c.live.family(strings.TrimSuffix(a.key, "#"))
		}
		if !a.has(exclusive) || v.IsUnknown() || a.shape == isBlock && v.IsUnset() && !a.has(computed) {
			continue
		}
		for _, key := range keys {
			if s := c.want.keys[key]; c.live.keys[key] != nil && (!s.exists() || a.shape == isBlock && !s.device) {
				delete(c.Set, key)
				c.Drop = append(c.Drop, key)
			}
		}
	}
}

// defaultBootOrder tries the CD-ROM, the first disk of each bus, and the network.
func (c *change) defaultBootOrder(planned value) {
	var order []string
	cdrom := planned.Get("cdrom.interface").Text()
	for key, disk := range c.Disks {
		if key != cdrom && !disk.CloudInit && bootDrives.MatchString(key) {
			order = append(order, key)
		}
	}
	slices.Sort(order)
	if _, found := c.Disks[cdrom]; found {
		order = slices.Insert(order, 0, cdrom)
	}
	if c.Set["net0"] != "" {
		order = append(order, "net0")
	}
	if len(order) > 0 {
		c.Set["boot"] = "order=" + strings.Join(order, ";")
	}
}

// argumentOf returns the argument behind what the driver calls name: a key, a slot or a word of its own.
func (c *change) argumentOf(name string) string {
	key := name
	if c.Disks[name].CloudInit {
		key = cloudInitKey
	}
	for _, e := range []*encoding{c.want, c.before} {
		if s, found := e.keys[key]; found {
			return s.path
		}
	}
	if argument, found := map[string]string{"nodes": "node_name", "pool": "pool_id", "storage": "disk", "image": "operating_system"}[name]; found {
		return argument
	}
	return name
}

// blame points the driver's faults at the arguments behind them.
func (c *change) blame(err error) error { return pveguest.Naming(c.argumentOf).Blame(err) }
