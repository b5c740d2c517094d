package proxmox_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func TestSettleWaitsForATokensOwnTask(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.login.Token = b.usualToken()
		b.Driver = b.fresh()
		client, err := api.New(b.login)
		b.must(err)
		defer client.Close()
		b.sim.SetTaskTime("qmcreate", time.Second)
		task, err := client.Start(b.ctx(), http.MethodPost, "/nodes/pve2/qemu", api.Params{"vmid": "100"})
		b.must(err)
		listed, err := api.Get[[]api.Object](b.ctx(), client, "/cluster/tasks", nil)
		b.must(err)
		same(b, "what the cluster's list shows a token", len(listed), 0)

		b.must(b.Settle(b.ctx(), []owner.Entry{{What: owner.Machine, ID: "100"}}))
		status, err := api.Get[api.Object](b.ctx(), client, api.Path("nodes", "pve2", "tasks", string(task), "status"), nil)
		b.must(err)
		same(b, "the task", status["status"], "stopped")
	})
}

func TestSettlePassesOverASilentNode(t *testing.T) {
	simulated(t, sim.Options{}, func(b *bed) {
		b.must(b.sim.SetNodeState("pve2", sim.ProxyDown))
		b.must(b.Settle(b.ctx(), []owner.Entry{{What: owner.Machine, ID: "100"}}))
	})
}
