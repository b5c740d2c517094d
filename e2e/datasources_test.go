//go:build linux

package e2e

import (
	"fmt"
	"testing"
)

const lookUps = `
data "guestform_nodes" "all" {}
data "guestform_machine" "by_name" { name = guestform_machine.vm.name }
data "guestform_machine" "by_id" { id = guestform_machine.vm.id }
output "facts" {
  value = join(" ", concat(
    [data.guestform_machine.by_name.id, data.guestform_machine.by_id.name, data.guestform_machine.by_id.state, data.guestform_machine.by_id.memory],
    [for name in data.guestform_nodes.all.names : name if data.guestform_nodes.all.nodes[name].online && data.guestform_nodes.all.nodes[name].cpus > 0],
  ))
}
`

func TestDataSourcesOnLibvirt(t *testing.T) {
	t.Parallel()
	l := newLab(t, "terraform")
	l.set(small+"running = false", lookUps)
	l.converge()
	equal(t, "facts", l.run("output", "-raw", "facts").stdout, l.domain("vm").UUID+" vm stopped 64MiB "+l.virsh("hostname"))
	l.set(small+"running = false", `data "guestform_machine" "x" { name = "nobody" }`)
	l.refuses(`"nobody"`, "no machine with that name or id")
}

func TestProxmoxDataSources(t *testing.T) {
	simulated(t, func(c *cluster) {
		c.set(c.vm("vm", tiny), lookUps)
		c.apply()
		equal(c.t, "facts", c.run("output", "-raw", "facts").stdout, fmt.Sprint(c.guest("vm").id, " ", c.prefix, "vm running 64MiB pve1 pve2 pve3"))
	})
}
