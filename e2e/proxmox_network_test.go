//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
)

func (c *cluster) network(label, body string) string {
	return fmt.Sprintf("resource \"guestform_network\" %q {\n  name = %q\n%s\n}\n", label, c.prefix+label, body)
}

func (c *cluster) declare(resources ...string) {
	c.t.Helper()
	c.write("%s", strings.Join(resources, "\n"))
}

// sources lists who may connect to a guest, by the rules of its firewall.
func (c *cluster) sources(label string) string {
	var rules []string
	for _, rule := range c.list(c.guest(label).path+"/firewall/rules", nil) {
		rules = append(rules, strings.TrimSpace(rule["dport"]+" "+rule["source"]))
	}
	return strings.Join(rules, "; ")
}

func (c *cluster) hasNoNetworks() {
	c.t.Helper()
	state := c.sim.SDN()
	equal(c.t, "zones, records, staged edits and lock", fmt.Sprint(len(state.Running[sim.Zone]), len(c.list("/pools", nil)), state.Pending, state.Locked), "0 0 false false")
}

// onNetworked is simulated, on version 8 only if there is time.
func onNetworked(t *testing.T, test func(c *cluster)) {
	if long() {
		simulated(t, test)
		return
	}
	t.Parallel()
	test(simulate(t, 9, nil))
}

func TestProxmoxNetworksAndFirewalls(t *testing.T) {
	onNetworked(t, func(c *cluster) {
		const vlan = "uplink = \"vmbr0\"\nvlan = 7\ncidr = \"10.7.0.0/24\"\n"
		on := func(network string, nth int) string {
			return fmt.Sprintf("{ name = guestform_network.%s.name, address = \"${cidrhost(guestform_network.%[1]s.cidr, %d)}/24\" }", network, nth)
		}
		files := func(client string, more ...string) {
			c.declare(append(more, c.network("client", vlan+client), c.network("mesh", ""), c.network("lab", c.on("pve2")),
				c.container("db", "networks = ["+on("client", 5)+", "+on("mesh", 5)+"]"),
				c.container("proxy", "networks = ["+on("lab", 6)+", "+on("client", 6)+"]\nfirewall = [{ port = 443 }]"))...)
		}
		files("")
		if long() {
			c.try("plan").exits(1).says("SDN.Allocate", "proxmox setup -networks")
		}
		c.allowNetworks()
		c.sim.StageSDN(sim.Zone, "theirs", map[string]string{"type": "simple"})
		files("", c.network("twin", "uplink = \"vmbr0\"\nvlan = 7\ncidr = \"10.8.0.0/24\""), c.container("clash", `networks = [{ bridge = "vmbr0", vlan = 7, address = "10.7.0.5/24" }]`))
		c.try("plan").exits(1).says("zone theirs (new)", "Give each network a tag of its own", "the address 10.7.0.5 on")
		c.sim.StageSDN(sim.Zone, "theirs", nil)

		files("")
		c.converge().says("5 added", "Firewall rules are inert")
		lab, proxy := c.state("lab").Attributes, c.guest("proxy")
		equal(c.t, "the node of the machine on lab", proxy.node, "pve2")
		equal(c.t, "its gateways", api.ParseProperties(proxy.config["net0"], "")["gw"]+api.ParseProperties(proxy.config["net1"], "")["gw"], lab.Gateway)
		equal(c.t, "the mesh's nodes and gateway", fmt.Sprint(c.sim.NodesWithBridge(c.state("mesh").Attributes.Bridge), c.state("mesh").Attributes.Gateway), "[pve1 pve2 pve3]")

		c.sim.SetDatacenterFirewall(true)
		files("isolate = true")
		starts, applies := c.sim.Count("/status/start"), c.sim.SDN().Applies
		c.apply().says("1 changed").omits("inert")
		equal(c.t, "db's rules", c.sources("db"), "10.7.0.0/24")
		equal(c.t, "proxy's rules", c.sources("proxy"), "443 10.7.0.0/24; 443")
		equal(c.t, "starts and applies", fmt.Sprint(c.sim.Count("/status/start"), c.sim.SDN().Applies), fmt.Sprint(starts, applies))

		c.sim.Do("DELETE " + c.guest("db").path + "/firewall/rules/0")
		c.apply().says("1 changed")
		equal(c.t, "db's rules", c.sources("db"), "10.7.0.0/24")

		if err := os.Remove(filepath.Join(c.dir, "terraform.tfstate")); err != nil {
			c.t.Fatal(err)
		}
		c.run("recover", "-auto-approve")
		c.planIsEmpty()
		c.destroyLeavesNothing()
		c.hasNoNetworks()
	})
}

func TestProxmoxNetworkSurvivesAKill(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	wire := new(tripwire)
	c := simulate(t, 9, func(r sim.Request) { wire.see(r.Method != http.MethodGet) })
	h := newHost(t, c.project, nil, wire)
	c.allowNetworks()
	c.declare(c.network("lan", "isolate = true"))
	// The record is made, the lock is taken and its token lost, half is staged, and all is applied.
	for _, write := range []int{1, 5, 9, 12} {
		_, _, fired := h.strike(kill, point{write: write}, "apply", "-auto-approve")
		equal(t, "killed", fired, true)
		c.converge()
		equal(t, "where it is up", len(c.sim.NodesWithBridge(c.state("lan").Attributes.Bridge)), 3)
		c.destroy()
		c.hasNoNetworks()
	}
}
