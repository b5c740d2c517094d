package libvirt08

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/provider/virtshared"
)

const (
	modeNAT    = "nat"
	modeNone   = "none"
	modeBridge = "bridge"
)

// network mirrors the arguments of a libvirt_network.
type network struct {
	ID        string       `json:"id,omitempty"`
	Name      string       `json:"name,omitempty"`
	Mode      string       `json:"mode,omitempty"`
	Domain    string       `json:"domain,omitempty"`
	Bridge    string       `json:"bridge,omitempty"`
	MTU       uint         `json:"mtu,omitempty"`
	Addresses []string     `json:"addresses,omitempty"`
	DHCP      []dhcp       `json:"dhcp,omitempty"`
	DNS       []dns        `json:"dns,omitempty"`
	Routes    []route      `json:"routes,omitempty"`
	Dnsmasq   []dnsmasq    `json:"dnsmasq_options,omitempty"`
	XML       []stylesheet `json:"xml,omitempty"`
	Autostart bool         `json:"autostart"`
}

type dhcp struct {
	Enabled bool `json:"enabled"`
}

type dns struct {
	Enabled    bool        `json:"enabled"`
	LocalOnly  bool        `json:"local_only"`
	Forwarders []forwarder `json:"forwarders"`
	Hosts      []dnsHost   `json:"hosts"`
	SRVs       []service   `json:"srvs"`
}

type forwarder struct {
	Address string `json:"address"`
	Domain  string `json:"domain"`
}

type dnsHost struct {
	IP       string `json:"ip"`
	Hostname string `json:"hostname"`
}

type service struct {
	Service  string `json:"service"`
	Protocol string `json:"protocol"`
	Domain   string `json:"domain"`
	Target   string `json:"target"`
	Port     string `json:"port"`
	Weight   string `json:"weight"`
	Priority string `json:"priority"`
}

type route struct {
	CIDR    string `json:"cidr"`
	Gateway string `json:"gateway"`
}

type dnsmasq struct {
	Options []option `json:"options"`
}

type option struct {
	Name  string `json:"option_name"`
	Value string `json:"option_value"`
}

func (n network) mode() string { return strings.ToLower(n.Mode) }

func (n network) definition(ctx context.Context) (string, error) {
	text, err := n.render()
	if err != nil {
		return "", err
	}
	return virtshared.Transform(ctx, only(n.XML).XSLT, text)
}

// render returns the XML that a stylesheet sees. Public stylesheets depend on its shape.
func (n network) render() (string, error) {
	def := n.element()
	return def.Marshal()
}

func (n network) element() libvirtxml.Network {
	def := libvirtxml.Network{
		Name: n.Name, Bridge: &libvirtxml.NetworkBridge{Name: n.Bridge}, Routes: mapped(n.Routes, route.element),
		DnsmasqOptions: &libvirtxml.NetworkDnsmasqOptions{Option: mapped(only(n.Dnsmasq).Options, func(o option) libvirtxml.NetworkDnsmasqOption {
			if o.Value != "" {
				o.Name += "=" + o.Value
			}
			return libvirtxml.NetworkDnsmasqOption{Value: o.Name}
		})},
	}
	if n.mode() != modeNone {
		def.Forward = &libvirtxml.NetworkForward{Mode: n.mode()}
	}
	if n.MTU > 0 {
		def.MTU = &libvirtxml.NetworkMTU{Size: n.MTU}
	}
	if n.Domain != "" {
		if def.Domain = (&libvirtxml.NetworkDomain{Name: n.Domain}); only(n.DNS).LocalOnly {
			def.Domain.LocalOnly = "yes"
		}
	}
	if n.mode() == modeBridge {
		return def
	}
	def.Bridge.STP = "on"
	for _, text := range n.Addresses {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			def.IPs = append(def.IPs, subnetElement(subnet.Masked(), len(n.DHCP) == 0 || n.DHCP[0].Enabled))
		}
	}
	if len(n.DNS) > 0 {
		def.DNS = n.DNS[0].element()
	}
	return def
}

// subnetElement gives the host the first address, and DHCP the rest, but no more than libvirt's 65536.
func subnetElement(subnet netip.Prefix, leases bool) libvirtxml.NetworkIP {
	host := subnet.Addr().Next()
	e := libvirtxml.NetworkIP{Address: host.String(), Prefix: uint(subnet.Bits()), Family: map[bool]string{true: "ipv4", false: "ipv6"}[host.Is4()]}
	if leases {
		bytes, all := subnet.Addr().AsSlice(), 1<<min(16, host.BitLen()-subnet.Bits())-1
		bytes[len(bytes)-2] |= byte(all >> 8)
		bytes[len(bytes)-1] |= byte(all)
		last, _ := netip.AddrFromSlice(bytes)
		e.DHCP = &libvirtxml.NetworkDHCP{Ranges: []libvirtxml.NetworkDHCPRange{{Start: host.Next().String(), End: last.Prev().String()}}}
	}
	return e
}

func canonicalAddress(text string) string {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String()
	}
	return text
}

func (r route) element() libvirtxml.NetworkRoute {
	e := libvirtxml.NetworkRoute{Gateway: canonicalAddress(r.Gateway)}
	if to, err := netip.ParsePrefix(r.CIDR); err == nil {
		if e.Address, e.Prefix = to.Addr().String(), uint(to.Bits()); to.Addr().Is6() {
			e.Family = "ipv6"
		}
	}
	return e
}

func (d dns) element() *libvirtxml.NetworkDNS {
	e := &libvirtxml.NetworkDNS{Enable: yesNo(d.Enabled)}
	if !d.Enabled {
		return e
	}
	e.Forwarders = mapped(d.Forwarders, func(f forwarder) libvirtxml.NetworkDNSForwarder {
		return libvirtxml.NetworkDNSForwarder{Addr: canonicalAddress(f.Address), Domain: f.Domain}
	})
	e.SRVs = mapped(d.SRVs, func(s service) libvirtxml.NetworkDNSSRV {
		number := func(text string) uint {
			n, _ := strconv.ParseUint(text, 10, 16) // the schema has checked it
			return uint(n)
		}
		return libvirtxml.NetworkDNSSRV{
			Service: s.Service, Protocol: s.Protocol, Domain: s.Domain, Target: s.Target, Port: number(s.Port), Weight: number(s.Weight), Priority: number(s.Priority),
		}
	})
	hosts := mapped(d.Hosts, func(h dnsHost) dnsHost { return dnsHost{canonicalAddress(h.IP), h.Hostname} })
	slices.SortFunc(hosts, func(a, b dnsHost) int {
		return cmp.Or(strings.Compare(a.IP, b.IP), strings.Compare(a.Hostname, b.Hostname))
	})
	for _, h := range hosts {
		if len(e.Host) == 0 || e.Host[len(e.Host)-1].IP != h.IP {
			e.Host = append(e.Host, libvirtxml.NetworkDNSHost{IP: h.IP})
		}
		last := &e.Host[len(e.Host)-1]
		last.Hostnames = append(last.Hostnames, libvirtxml.NetworkDNSHostHostname{Hostname: h.Hostname})
	}
	return e
}
