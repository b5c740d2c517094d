package bpg

import (
	"context"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// These serve an upload and a download alike, once that is on its storage.

// storedFile returns the file that a resource with this id stands for.
func storedFile(d *schema.ResourceData) (proxmox.File, error) {
	return proxmox.ParseFile(dialect.Of(d).Text("node_name") + "/" + d.Id())
}

func findFile(ctx context.Context, c *dialect.Call, d *schema.ResourceData) (f proxmox.File, entry api.Object, err error) {
	if f, err = storedFile(d); err == nil {
		entry, err = pveguest.Driver(c).FindFile(ctx, f)
	}
	return f, entry, err
}

func deleteFile(ctx context.Context, c *dialect.Call, d *schema.ResourceData) error {
	f, err := storedFile(d)
	if err != nil {
		return err
	}
	return pveguest.DeleteFile(ctx, c, f)
}

func importFile(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
	f, err := proxmox.ParseFile(d.Id())
	if err != nil {
		return err
	}
	d.SetId(f.Volume())
	return dialect.Store(d, map[string]any{"node_name": f.Node, "datastore_id": f.Storage, "content_type": f.Content, "file_name": f.Name})
}
