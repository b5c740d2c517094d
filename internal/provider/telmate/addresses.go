package telmate

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
)

const (
	// usualAgentWait is the default of guest_agent_ready_timeout in 2.9, which upstream does not go by.
	usualAgentWait = 100
	// agentPatience takes its place, unless timeouts.create does.
	agentPatience = 5 * time.Minute
)

// addresses are those of a VM's first NIC.
type addresses struct{ v4, v6 string }

// expected returns the addresses that cloud-init gives a VM, and which others its agent is to tell.
func expected(g proxmox.Guest, values tree) (static addresses, wait proxmox.AddressWait, asks bool) {
	ip := g.Value("ipconfig0")
	if viewOf(g).keys[proxmox.AnySlot] == nil || g.Value("cicustom")["network"] != "" {
		ip = nil
	}
	for option, address := range map[string]*string{"ip": &static.v4, "ip6": &static.v6} {
		if prefix, err := netip.ParsePrefix(ip[option]); err == nil {
			*address = prefix.Addr().String()
		}
	}
	wait.IPv4 = static.v4 == "" && !values.Get("skip_ipv4").Bool() && (ip["ip"] != "" || ip["ip6"] == "")
	wait.IPv6 = static.v6 == "" && !values.Get("skip_ipv6").Bool() && (ip["ip6"] != "" || values.Get("skip_ipv4").Bool())
	return static, wait, (wait.IPv4 || wait.IPv6) && g.State == machine.Running && pveguest.HasAgent(g) && values.Get("agent").Int() == 1 && len(g.Keys("net")) > 0
}

// with adds the first addresses that the guest has on the NIC with this MAC, or else on any.
func (a addresses) with(interfaces []proxmox.Interface, mac string) addresses {
	for _, own := range []bool{true, false} {
		for _, nic := range interfaces {
			for _, prefix := range nic.Addresses {
				if address := prefix.Addr(); address.IsLinkLocalUnicast() || own && !strings.EqualFold(nic.MAC, mac) || !own && !address.IsGlobalUnicast() {
					continue
				} else if address.Is4() {
					a.v4 = cmp.Or(a.v4, address.String())
				} else {
					a.v6 = cmp.Or(a.v6, address.String())
				}
			}
		}
		if a != (addresses{}) {
			break
		}
	}
	return a
}

func (t *guestType) reports(values tree) bool {
	return t.kind == machine.VM && values.Get("define_connection_info").Raw != false
}

func (t *guestType) refreshAddresses(ctx context.Context, c *dialect.Call, d dialect.State, g proxmox.Guest, prior tree) error {
	var interfaces []proxmox.Interface
	if _, _, asks := expected(g, prior.With("agent", dialect.TreeOf(d.Get("agent")))); asks && t.reports(prior) {
		var news bool
		if interfaces, news = pveguest.Glance(ctx, c, g, given("ssh_host")(prior)); !news {
			return ctx.Err()
		}
	}
	return t.storeAddresses(c, d, g, prior, interfaces)
}

func (t *guestType) awaitAddresses(ctx context.Context, c *dialect.Call, d dialect.State, g proxmox.Guest, planned tree) error {
	_, wait, asks := expected(g, planned)
	if !asks || !t.reports(planned) {
		return t.storeAddresses(c, d, g, planned, nil)
	}
	argument := since(t.release, v3, "guest_agent_ready_timeout", "agent_timeout")
	if wait.Timeout = time.Duration(planned.Get(argument).Int()) * time.Second; t.release < v3 && wait.Timeout == usualAgentWait*time.Second {
		wait.Timeout = cmp.Or(timeout(c, schema.TimeoutCreate), agentPatience)
	}
	interfaces := pveguest.Await(ctx, c, g, wait, "Install qemu-guest-agent in it, raise "+argument+", or set agent = 0.")
	return t.storeAddresses(c, d, g, planned, interfaces)
}

func (t *guestType) storeAddresses(c *dialect.Call, d dialect.State, g proxmox.Guest, values tree, interfaces []proxmox.Interface) error {
	if pveguest.NoteAddresses(c, interfaces); !t.reports(values) {
		return nil
	}
	found, _, _ := expected(g, values)
	if nics := g.Keys("net"); len(nics) > 0 {
		found = found.with(interfaces, g.Value(nics[0])["macaddr"])
	}
	host, port := cmp.Or(found.v4, found.v6), "22"
	if forward := values.Get("ssh_forward_ip").Text(); forward != "" && t.release < v2_9_0 {
		var own string
		host, own, _ = strings.Cut(forward, ":")
		port = cmp.Or(own, port)
	}
	attributes := map[string]any{"default_ipv4_address": found.v4, "ssh_host": host, "ssh_port": port}
	switch running := g.State == machine.Running; {
	case running && t.release >= v3:
		attributes["default_ipv6_address"] = found.v6
	case t.release >= v3:
		attributes = map[string]any{"default_ipv4_address": "", "ssh_host": "", "ssh_port": ""}
	case host == "":
		// 2.x keeps the last that it has seen.
		return nil
	}
	return dialect.Store(d, attributes)
}
