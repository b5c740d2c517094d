//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/testbed"
)

// guestsByName returns the simulator's guests.
func (c *cluster) guestsByName() map[string]sim.Guest {
	guests := map[string]sim.Guest{}
	for _, g := range c.sim.Guests() {
		guests[g.Name] = g
	}
	return guests
}

// perNode counts the named guests on each node that has any.
func (c *cluster) perNode(names ...string) string {
	guests, counts := c.guestsByName(), map[string]int{}
	for _, name := range names {
		counts[guests[name].Node]++
	}
	return fmt.Sprint(slices.Collect(maps.Values(counts)))
}

func TestStackOnProxmox(t *testing.T) {
	t.Parallel()
	for _, version := range []int{9, 8}[:sized(1, 2)] {
		c := simulate(t, version, nil)
		c.allowNetworks()
		testbed.CopyExample(t, "client-vpc", c.dir)
		settings := fmt.Sprintf("uplink = \"vmbr0\"\noperators = [\"192.168.1.0/24\"]\nimage = %q", c.archive)
		acme := tenant{name: "acme", id: 7, php: 3}

		setClients(c.project, settings, acme)
		c.converge()
		equal(t, "PHP servers on each node", c.perNode(acme.phpServers()...), "[1 1 1]")
		equal(t, "databases on each node", c.perNode("acme-db-1", "acme-db-2"), "[1 1]")
		vnets := c.list("/cluster/sdn/vnets", nil)
		equal(t, "vnets", len(vnets), 1)
		vnet := vnets[0]
		equal(t, "the client's VLAN", vnet["tag"], "107")

		guests := c.guestsByName()
		moved, target := guests["acme-php-1"], guests["acme-php-2"].Node
		path := fmt.Sprintf("/nodes/%s/lxc/%d/migrate", moved.Node, moved.ID)
		if err := c.admin.Run(t.Context(), http.MethodPost, path, api.Params{"target": target, "restart": "1"}); err != nil {
			t.Fatal(err)
		}
		before := c.guestsByName()
		equal(t, "the node after a move by hand", before["acme-php-1"].Node, target)
		c.planIsEmpty()

		acme.php = 12
		setClients(c.project, settings, acme)
		c.converge().says("9 to add, 0 to change, 0 to destroy")
		equal(t, "PHP servers on each node", c.perNode(acme.phpServers()...), "[4 4 4]")
		guests = c.guestsByName()
		for name, was := range before {
			equal(t, name, fmt.Sprint(guests[name]), fmt.Sprint(was))
		}
		hosts := map[string]int{"acme-lb": 10, "acme-db-1": 21, "acme-db-2": 22}
		for i, name := range acme.phpServers() {
			hosts[name] = 101 + i
		}
		equal(t, "guests", len(guests), len(hosts))
		for name, host := range hosts {
			result{t: t, all: guests[name].Config["net0"]}.says("ip="+acme.address(host)+"/24", "gw="+acme.address(1), "bridge="+vnet["vnet"], "firewall=1")
		}
		c.destroyLeavesNothing()
	}
}

func TestStackRefusesBadClients(t *testing.T) {
	t.Parallel()
	c := simulate(t, 9, nil)
	c.allowNetworks()
	testbed.CopyExample(t, "client-vpc", c.dir)
	c.file("terraform.tfvars", `address_space = "10.0.0.0/8"
clients = { Acme_Ltd = { id = 255, php_count = 1.5, sizes = { web = {} } } }`)
	c.try("plan").exits(1).says("lower-case letters", "from 1 to 254", "from 1 to 150", "haproxy, php and mariadb", "an IPv4 /16")
	setClients(c.project, "", tenant{name: "acme", id: 1, php: 1}, tenant{name: "globex", id: 1, php: 1})
	c.try("plan").exits(1).says("Two clients have the same id")
	setClients(c.project, fmt.Sprintf("image = %q", c.archive), tenant{name: "acme", id: 1, php: 1})
	c.try("plan").exits(1).says("On Proxmox, set uplink")
}
