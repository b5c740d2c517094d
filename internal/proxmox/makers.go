package proxmox

import (
	"context"
	"fmt"
	"net/http"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// cloneOrder says how a guest is cloned.
type cloneOrder struct {
	original          *guest
	name, notes, pool string
	linked            bool
	// store, on the original's node, and format are for the disks of a full clone.
	// Each stays as it is without them.
	store  storage
	format string
	// node is where the clone should be, if Proxmox can make it there.
	node string
}

// cloneMaker returns the node where the clone will appear, and what makes it.
func (d *Driver) cloneMaker(ctx context.Context, o cloneOrder) (string, maker, error) {
	t := o.original
	params, node := api.Params{"full": api.Flag(!o.linked)}, t.node
	optional := api.Params{t.nameKey(): o.name, "pool": o.pool}
	if !o.linked {
		optional["storage"], optional["format"] = o.store.name, o.format
	}
	for key, value := range optional {
		if value != "" {
			params[key] = value
		}
	}
	// Proxmox clones to another node only from shared storage to shared storage.
	direct, queue := o.node != "" && (o.store.name == "" || o.store.shared), o.store
	for _, key := range keysLike(t.config, volumeKey) {
		if name := t.drive(key).storage(); name != "" {
			s, _, err := d.storageOn(ctx, t.node, name)
			if err != nil {
				return "", nil, err
			}
			if direct = direct && s.shared; queue.name == "" && key == t.bootDisk() {
				queue = s
			}
		}
	}
	if direct && o.node != node {
		node, params["target"] = o.node, o.node
	}
	return node, func(at place, m marker) (err error) {
		params["newid"], params["description"] = at.id(), describe(o.notes, m)
		send := func() error { return d.api.Run(ctx, http.MethodPost, t.path("clone"), params) }
		if t.isVM() {
			err = d.onStorage(ctx, queue, weight(!o.linked), send)
		} else {
			// A container template is locked while it is being copied.
			err = d.locks.hold(ctx, "template "+t.id(), send)
		}
		if err != nil {
			return fmt.Errorf("cannot clone template %d: %w", t.vmid, err)
		}
		return nil
	}, nil
}

// blankMaker returns what makes a guest that is no clone, with its disks on store.
func (d *Driver) blankMaker(ctx context.Context, store storage, what string, params api.Params) maker {
	return func(at place, m marker) error {
		params["vmid"], params["description"] = at.id(), describe("", m)
		if err := d.onStorage(ctx, store, copying, func() error { return d.api.Run(ctx, http.MethodPost, collection(at.node, at.kind), params) }); err != nil {
			return fmt.Errorf("cannot make %s: %w", what, err)
		}
		return nil
	}
}
