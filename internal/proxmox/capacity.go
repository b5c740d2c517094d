package proxmox

import (
	"context"
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

var _ machine.Gauge = (*Driver)(nil)

// Capacity implements machine.Gauge.
func (d *Driver) Capacity(ctx context.Context, storages []string) (machine.Capacity, error) {
	capacity := machine.Capacity{Memory: map[string]machine.Room{}}
	nodes, err := d.nodes(ctx, lately())
	if err != nil {
		return capacity, err
	}
	counted := map[string]bool{}
	for _, node := range nodes {
		if node["status"] == "offline" {
			continue
		}
		// Without Sys.Audit the figures are missing.
		if total := size.Bytes(node.Int("maxmem")); total > 0 {
			capacity.Memory[node["node"]] = machine.Room{Total: total, Free: total - size.Bytes(node.Int("mem"))}
		}
		if len(storages) == 0 {
			continue
		}
		all, err := d.storages(ctx, node["node"])
		if err != nil && !api.Is(err, api.Unreached) {
			return capacity, err
		}
		for _, s := range all {
			if !slices.Contains(storages, s.name) || s.total == 0 || counted[s.scope()] {
				continue
			}
			counted[s.scope()] = true
			store := machine.Store{Name: s.name, Room: machine.Room{Total: s.total, Free: s.free}}
			if !s.shared {
				store.Node = s.node
			}
			if store.Provisioning, err = d.provisioning(ctx, s); err != nil {
				return capacity, err
			}
			capacity.Stores = append(capacity.Stores, store)
		}
	}
	return capacity, nil
}

func (d *Driver) provisioning(ctx context.Context, s storage) (machine.Provisioning, error) {
	switch {
	case s.plugin == "lvm":
		return machine.Thick, nil
	case s.plugin == "lvmthin" || s.holdsFiles():
		return machine.Thin, nil
	case s.plugin != "zfspool" && s.plugin != "zfs":
		// Ceph and Btrfs may compress, and nothing is known of other plugins.
		return machine.Compressed, nil
	}
	configs, err := d.list(ctx, "/storage", nil, lately())
	if err != nil {
		return 0, fmt.Errorf("cannot read the settings of storage %q: %w", s.name, err)
	}
	if slices.ContainsFunc(configs, func(c api.Object) bool { return c["storage"] == s.name && !c.Bool("sparse") }) {
		return machine.Reserving, nil
	}
	return machine.Compressed, nil
}

// ImageFootprint implements machine.Gauge.
func (d *Driver) ImageFootprint(ctx context.Context, spec machine.ImageSpec) (machine.Footprint, error) {
	if spec.Kind == machine.Container {
		return machine.Footprint{}, nil
	}
	store, err := d.checkImage(ctx, spec)
	if err != nil {
		return machine.Footprint{}, err
	}
	src, err := d.locate(ctx, spec, false, "")
	if err != nil {
		return machine.Footprint{}, err
	}
	return d.footprint(ctx, src, []storage{store}, nil)
}

// machineFootprint describes b on those of nodes that have a storage for it.
func (d *Driver) machineFootprint(ctx context.Context, b blueprint, nodes []string) (machine.Footprint, error) {
	spec, content := b.spec, diskContent(b.spec.Kind)
	var stores []storage
	for _, node := range nodes {
		chosen, err := d.chooseStorage(ctx, node, spec.Storage, content, spec.HA)
		if err != nil {
			continue
		}
		// Of the storages that are as good, each create takes the emptiest.
		all, _ := d.storages(ctx, node)
		for _, s := range all {
			peer := spec.Storage == "" && s.shared == chosen.shared && s.isThin() == chosen.isThin() && slices.Contains(s.content, content)
			if peer || s.name == chosen.name {
				stores = append(stores, s)
			}
		}
	}
	cluster, err := d.nodes(ctx, lately())
	if err != nil {
		return machine.Footprint{}, err
	}
	f, err := d.footprint(ctx, b.src, stores, func(s storage) bool { return !spec.Linked || !s.keepsLinksFree(len(cluster)) })
	if f.Root = spec.Disk; f.Root == 0 {
		f.Root = max(machine.DefaultDisk, b.src.size)
	}
	return f, err
}

// footprint describes src on one of stores. copies, if not nil, says where a
// machine is a full clone of it.
func (d *Driver) footprint(ctx context.Context, src source, stores []storage, copies func(storage) bool) (f machine.Footprint, err error) {
	f = machine.Footprint{Image: src.content(), ImageSize: src.size, ImageData: src.local.DataSize}
	var templates []template
	// Each storage gets a template of its own, so the storage must be certain.
	uploads := src.local.Path != "" && len(stores) > 0 && !slices.ContainsFunc(stores, func(s storage) bool { return s.name != stores[0].name })
	if uploads {
		f.Image += " on " + stores[0].name
		if templates, err = d.listTemplates(ctx, lately()); err != nil {
			return f, err
		}
	}
	for _, s := range stores {
		f.Sites = append(f.Sites, machine.Site{
			Node: s.node, Storage: s.name, Copies: copies != nil && copies(s),
			Uploads: uploads && !slices.ContainsFunc(templates, func(t template) bool {
				return t.image.Digest == src.digest && t.image.Scope == s.scope()
			}),
		})
	}
	return f, nil
}
