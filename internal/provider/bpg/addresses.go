package bpg

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

const (
	defaultAgentTimeout = "15m"
	// A container has containerGlance to get an address, or containerPatience with wait_for_ip.
	containerGlance   = 10 * time.Second
	containerPatience = 2 * time.Minute
)

// answered reports whether a VM's agent had answered when its state was written.
func answered(state value) bool { return state.Has("network_interface_names") }

// reports is true of a guest that can be asked for its addresses, and is to be.
func (t *guestType) reports(g proxmox.Guest, values value) bool {
	if t.kind == machine.Container {
		return g.State == machine.Running && len(g.Keys("net")) > 0
	}
	return g.State == machine.Running && pveguest.HasAgent(g) && !values.Get("agent.wait_for_ip.disabled").Bool()
}

func (t *guestType) refreshAddresses(ctx context.Context, c *dialect.Call, d dialect.State, g proxmox.Guest, prior value) error {
	if !t.reports(g, prior) {
		return t.storeAddresses(c, d, g, nil)
	}
	interfaces, news := pveguest.Glance(ctx, c, g, t.reportedAddress(dialect.Of(d)) != "")
	if !news {
		return ctx.Err()
	}
	return t.storeAddresses(c, d, g, interfaces)
}

func (t *guestType) awaitAddresses(ctx context.Context, c *dialect.Call, d dialect.State, g proxmox.Guest, planned value) error {
	return t.storeAddresses(c, d, g, t.await(ctx, c, g, planned))
}

// await waits for a guest's addresses.
func (t *guestType) await(ctx context.Context, c *dialect.Call, g proxmox.Guest, planned value) []proxmox.Interface {
	if !t.reports(g, planned) {
		return nil
	}
	asked, fix := planned.Get("agent.wait_for_ip"), "agent.timeout sets how long an apply waits."
	timeout, _ := time.ParseDuration(cmp.Or(planned.Get("agent.timeout").Text(), defaultAgentTimeout)) // it has been checked
	if t.kind == machine.Container {
		asked, timeout, fix = planned.Get("wait_for_ip"), containerGlance, "A later plan asks again."
		if !asked.IsUnset() {
			timeout = containerPatience
		} else if !slices.ContainsFunc(g.Keys("net"), func(key string) bool { return expectsAddress(g, key) }) {
			return nil
		}
	}
	wait := proxmox.AddressWait{IPv4: asked.Get("ipv4").Bool(), IPv6: asked.Get("ipv6").Bool(), Timeout: timeout}
	return pveguest.Await(ctx, c, g, wait, fix)
}

func expectsAddress(g proxmox.Guest, key string) bool {
	nic := g.Value(key)
	return cmp.Or(nic["ip"], "manual") != "manual" || cmp.Or(nic["ip6"], "manual") != "manual"
}

func (t *guestType) storeAddresses(c *dialect.Call, d dialect.State, g proxmox.Guest, interfaces []proxmox.Interface) error {
	pveguest.NoteAddresses(c, interfaces)
	if t.kind == machine.Container {
		return dialect.Store(d, containerAddresses(interfaces))
	}
	return dialect.Store(d, vmAddresses(g, interfaces))
}

// vmAddresses has a list of addresses for each of the guest's interfaces, loopback included.
func vmAddresses(g proxmox.Guest, interfaces []proxmox.Interface) map[string]any {
	var names, macs []string
	ipv4, ipv6 := make([][]string, len(interfaces)), make([][]string, len(interfaces))
	for i, nic := range interfaces {
		names, macs = append(names, nic.Name), append(macs, strings.ToUpper(nic.MAC))
		for _, prefix := range nic.Addresses {
			if address := prefix.Addr(); address.Is4() {
				ipv4[i] = append(ipv4[i], address.String())
			} else {
				ipv6[i] = append(ipv6[i], address.String())
			}
		}
	}
	if len(interfaces) == 0 {
		for i := range viewOf(g).next("net") {
			macs = append(macs, g.Value(fmt.Sprint("net", i))["macaddr"])
		}
	}
	return map[string]any{"ipv4_addresses": ipv4, "ipv6_addresses": ipv6, "network_interface_names": names, "mac_addresses": macs}
}

// containerAddresses has the first address of each version, by interface.
func containerAddresses(interfaces []proxmox.Interface) map[string]any {
	ipv4, ipv6 := map[string]string{}, map[string]string{}
	for _, nic := range interfaces {
		for _, prefix := range nic.Addresses {
			first := ipv6
			if prefix.Addr().Is4() {
				first = ipv4
			}
			if nic.Name != "lo" && first[nic.Name] == "" {
				first[nic.Name] = prefix.Addr().String()
			}
		}
	}
	return map[string]any{"ipv4": ipv4, "ipv6": ipv6}
}

// reportedAddress returns the first address in a state by which the guest can be reached.
func (t *guestType) reportedAddress(v dialect.Values) string {
	for _, name := range t.addresses[:2] {
		var all []string
		byName := v.Map(name)
		for _, nic := range slices.Sorted(maps.Keys(byName)) {
			all = append(all, byName[nic])
		}
		for i := range v.Texts(name) {
			all = append(all, v.Texts(fmt.Sprint(name, ".", i))...)
		}
		for _, text := range all {
			if address, err := netip.ParseAddr(text); err == nil && address.IsGlobalUnicast() {
				return text
			}
		}
	}
	return ""
}
