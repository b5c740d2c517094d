package bpg

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

var membershipID = regexp.MustCompile(`^(.+)/(?:vm/(\d+)|storage/([^/]+))$`)

func membershipResource() *dialect.Resource {
	either := func(s *schema.Schema) { s.ExactlyOneOf = []string{"vm_id", "storage_id"} }
	memberOf := func(d *schema.ResourceData) proxmox.PoolMember {
		v := dialect.Of(d)
		return proxmox.PoolMember{Pool: v.Text("pool_id"), Storage: v.Text("storage_id"), VMID: v.Int("vm_id")}
	}
	return &dialect.Resource{
		Names: bothNames("pool_membership"), Framework: true,
		Fields: dialect.Fields{
			"id": dialect.String().Output(), "type": dialect.String().Output(), "pool_id": dialect.String().Required().ForceNew(),
			"vm_id": dialect.Int().ForceNew().With(either), "storage_id": dialect.String().ForceNew().With(either),
		},
		Create: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			if err := pveguest.Driver(c).SetInPool(ctx, memberOf(d), true); err != nil {
				return err
			}
			return storeMember(d, memberOf(d))
		},
		Read: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			in, err := pveguest.Driver(c).InPool(ctx, memberOf(d))
			if err == nil && !in {
				return machine.ErrNotFound
			}
			return err
		},
		Delete: func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
			return pveguest.Driver(c).SetInPool(ctx, memberOf(d), false)
		},
		Import: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
			parts := membershipID.FindStringSubmatch(d.Id())
			if parts == nil {
				return fmt.Errorf("%q does not name a pool's member: write POOL/vm/ID or POOL/storage/NAME", d.Id())
			}
			vmid, _ := strconv.Atoi(parts[2]) // 0 for a storage
			return storeMember(d, proxmox.PoolMember{Pool: parts[1], VMID: vmid, Storage: parts[3]})
		},
	}
}

func storeMember(d *schema.ResourceData, m proxmox.PoolMember) error {
	if m.Storage != "" {
		d.SetId(m.Pool + "/storage/" + m.Storage)
		return dialect.Store(d, map[string]any{"type": "storage", "pool_id": m.Pool, "storage_id": m.Storage})
	}
	d.SetId(fmt.Sprint(m.Pool, "/vm/", m.VMID))
	return dialect.Store(d, map[string]any{"type": "vm", "pool_id": m.Pool, "vm_id": m.VMID})
}
