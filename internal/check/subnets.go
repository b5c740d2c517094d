package check

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

func (h *host) checkSubnets() {
	const fix = "Choose another subnet, or leave cidr unset for a free one"
	networks := h.all("network")
	q := unique[netip.Prefix]{
		arg: "cidr", clash: netip.Prefix.Overlaps, same: equal[netip.Prefix], exclusive: true,
		label: func(subnet netip.Prefix) string { return "the subnet " + subnet.String() },
		shared: func(uses []use[netip.Prefix]) string {
			var names []string
			for _, u := range uses {
				names = append(names, fmt.Sprintf("%s (%s)", u.address, u.value))
			}
			return series(names) + " have subnets that overlap. " + fix
		},
		outside: func(u use[netip.Prefix]) {
			// The provider has refused the subnet of any network but this project's own.
			if u.blames("cidr") {
				return
			}
			subnets := h.wiring().Subnets
			for _, name := range slices.Sorted(maps.Keys(subnets)) {
				managed := slices.ContainsFunc(networks, func(c *change) bool { return c.before.Name == name })
				if !managed && name != u.after.Name && subnets[name].Overlaps(u.value) {
					h.failf("%s: %s overlaps %s of network %q. %s", u.address, u.value, subnets[name], name, fix)
				}
			}
		},
	}
	for _, c := range networks {
		// As for libvirt, a network that is down holds no subnet. An apply starts it.
		if subnet := c.before.subnet(); subnet.IsValid() && (c.before.Running || c.before.CIDR == c.after.CIDR) {
			q.before = append(q.before, use[netip.Prefix]{c, subnet})
		}
		if subnet := c.after.subnet(); subnet.IsValid() {
			q.after = append(q.after, use[netip.Prefix]{c, subnet})
		}
	}
	q.check(h)
}
