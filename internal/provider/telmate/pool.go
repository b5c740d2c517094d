package telmate

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

const poolPrefix = "pools/"

func poolResource() *dialect.Resource {
	comment := func(d *schema.ResourceData) api.Params { return api.Params{"comment": dialect.Of(d).Text("comment")} }
	read := func(ctx context.Context, driver *proxmox.Driver, pool proxmox.Item, d *schema.ResourceData) error {
		keys, err := driver.ReadItem(ctx, pool)
		if err != nil {
			return err
		}
		return dialect.Store(d, map[string]any{"poolid": pool.ID, "comment": keys["comment"]})
	}
	return &dialect.Resource{
		Names: []string{"proxmox_pool"}, Timeouts: timeouts(),
		Fields: dialect.Fields{
			"poolid":  dialect.String().Required().ForceNew(),
			"comment": dialect.String().Same(func(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }),
		},
		Create: onPool(schema.TimeoutCreate, func(ctx context.Context, driver *proxmox.Driver, pool proxmox.Item, d *schema.ResourceData) error {
			if _, err := driver.CreateItem(ctx, pool, comment(d)); err != nil {
				return err
			}
			d.SetId(poolPrefix + pool.ID)
			return read(ctx, driver, pool, d)
		}),
		Read: onPool(schema.TimeoutRead, read),
		Update: onPool(schema.TimeoutUpdate, func(ctx context.Context, driver *proxmox.Driver, pool proxmox.Item, d *schema.ResourceData) error {
			if err := driver.UpdateItem(ctx, pool, comment(d)); err != nil {
				return err
			}
			return read(ctx, driver, pool, d)
		}),
		Delete: onPool(schema.TimeoutDelete, func(ctx context.Context, driver *proxmox.Driver, pool proxmox.Item, _ *schema.ResourceData) error {
			return driver.DeleteItem(ctx, pool)
		}),
		Import: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
			name := strings.TrimPrefix(d.Id(), poolPrefix)
			if name == "" {
				return fmt.Errorf(`%q is not the id of a pool: write pools/NAME`, d.Id())
			}
			d.SetId(poolPrefix + name)
			return nil
		},
	}
}

func onPool(operation string, work func(context.Context, *proxmox.Driver, proxmox.Item, *schema.ResourceData) error) dialect.Hook {
	return func(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
		pool := proxmox.Item{Kind: proxmox.PoolItem, ID: strings.TrimPrefix(d.Id(), poolPrefix)}
		if operation == schema.TimeoutCreate {
			pool.ID = dialect.Of(d).Text("poolid")
		}
		return bounded(ctx, c, operation, func(ctx context.Context) error { return work(ctx, pveguest.Driver(c), pool, d) })
	}
}
