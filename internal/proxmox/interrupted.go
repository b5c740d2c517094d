package proxmox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// runningTasksRead replaces the default of 50, which a busy node exceeds.
const runningTasksRead = "10000"

// Settle implements machine.Driver. A clone's task bears its template's id and an
// upload's none, so those of this login are waited for whatever they make.
func (d *Driver) Settle(ctx context.Context, entries []owner.Entry) error {
	return d.awaitTasks(ctx, func(task api.Object) bool {
		if task["user"] != d.api.Identity() && task["user"]+"!"+task["tokenid"] != d.api.Identity() {
			return false
		} else if slices.Contains([]string{"qmclone", "vzclone", "imgcopy", "imgdel", "download"}, task["type"]) {
			return true
		}
		return !strings.Contains(task["type"], "proxy") && slices.ContainsFunc(entries, func(e owner.Entry) bool {
			vmid, _, _ := strings.Cut(e.ID, ".")
			return vmid == task["id"] || e.What == owner.Upload && place{vmid: int(task.Int("id"))}.mayHoldImage()
		})
	})
}

// awaitTasks waits for the chosen tasks among those that are running, however they end.
// It asks each node: without Sys.Audit on /, the cluster's list hides a token's own tasks.
func (d *Driver) awaitTasks(ctx context.Context, chosen func(task api.Object) bool) error {
	nodes, err := d.onlineNodes(ctx, lately())
	if err != nil {
		return err
	}
	for _, node := range nodes {
		tasks, err := api.Get[[]api.Object](ctx, d.api, api.Path("nodes", node, "tasks"), api.Params{"source": "active", "limit": runningTasksRead})
		if api.Is(err, api.Unreached) {
			// A node is listed as online for a while after it has died, with its tasks.
			continue
		} else if err != nil {
			return fmt.Errorf("cannot list the running tasks of node %s: %w", node, err)
		}
		for _, task := range tasks {
			if task["endtime"] == "" && chosen(task) {
				if err := d.api.Wait(ctx, api.Task(task["upid"])); api.IsUncertain(err) {
					return err
				}
			}
		}
	}
	return nil
}

// DiscardUpload implements machine.Images. The entry's id is the builder's token,
// which a template bears until it is whole, or until someone else takes over.
func (d *Driver) DiscardUpload(ctx context.Context, upload owner.Entry) error {
	guests, err := d.survey(ctx, place.mayHoldImage)
	for _, g := range guests {
		if t, ok := asTemplate(g); ok && t.image.Builder == upload.ID {
			if err := d.sweepUpload(ctx, g.node, t.uploadName()); err != nil {
				return err
			}
			return d.destroy(ctx, g)
		}
	}
	return err
}
