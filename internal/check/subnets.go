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

// checkVLANs refuses two networks on one VLAN. A provider checks those of other projects.
func (h *host) checkVLANs() {
	label := func(s segment) string { return fmt.Sprintf("VLAN %d on %s", s.vlan, s.bridge) }
	q := unique[segment]{
		arg: "vlan", clash: equal[segment], same: equal[segment], exclusive: true, label: label,
		shared: sharing(label, "Give each network a tag of its own"), outside: func(use[segment]) {},
	}
	for _, c := range h.all("network") {
		if v := c.before; v.VLAN != 0 {
			q.before = append(q.before, use[segment]{c, segment{bridge: v.Uplink, vlan: v.VLAN}})
		}
		if v := c.after; v.VLAN != 0 && v.Uplink != "" {
			q.after = append(q.after, use[segment]{c, segment{bridge: v.Uplink, vlan: v.VLAN}})
		}
	}
	q.check(h)
}
