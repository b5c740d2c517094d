package libvirt08

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/beevik/etree"
	"libvirt.org/go/libvirtxml"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// decodeNetwork reads a definition as the arguments that would give it.
func decodeNetwork(text string) (network, error) {
	root, err := parseXML(text)
	if err != nil {
		return network{}, err
	}
	n := network{Name: xmldoc.TextAt(root, "name"), Mode: modeNone, Domain: xmldoc.AttrAt(root, "domain", "name"), Bridge: xmldoc.AttrAt(root, "bridge", "name")}
	if forward := root.SelectElement("forward"); forward != nil {
		n.Mode = forward.SelectAttrValue("mode", modeNAT)
	}
	if mtu, err := strconv.ParseUint(xmldoc.AttrAt(root, "mtu", "size"), 10, 0); err == nil {
		n.MTU = uint(mtu)
	}
	n.Addresses = mapped(root.SelectElements("ip"), func(e *etree.Element) string { return prefixOf(e, 24).Masked().String() })
	n.Routes = mapped(root.SelectElements("route"), func(e *etree.Element) route { return route{prefixOf(e, 0).String(), xmldoc.AttrAt(e, ".", "gateway")} })
	if len(n.Addresses) > 0 {
		n.DHCP = []dhcp{{root.FindElement("ip/dhcp/range") != nil}}
	}
	if options := root.FindElements("options/option"); len(options) > 0 {
		n.Dnsmasq = []dnsmasq{{mapped(options, func(e *etree.Element) (o option) {
			if o.Name, o.Value, _ = strings.Cut(xmldoc.AttrAt(e, ".", "value"), "="); o.Value == "" {
				o.Name = xmldoc.AttrAt(e, ".", "value")
			}
			return o
		})}}
	}
	if root.SelectElement("dns") != nil || n.Domain != "" {
		n.DNS = []dns{decodeDNS(root)}
	}
	return n, nil
}

func prefixOf(e *etree.Element, byDefault int) netip.Prefix {
	address, _ := netip.ParseAddr(xmldoc.AttrAt(e, ".", "address")) // libvirt refuses one that is malformed
	bits, err := strconv.Atoi(xmldoc.AttrAt(e, ".", "prefix"))
	if mask := net.ParseIP(xmldoc.AttrAt(e, ".", "netmask")); mask != nil {
		bits, _ = net.IPMask(mask.To4()).Size()
	} else if err != nil {
		bits = byDefault
	}
	return netip.PrefixFrom(address, bits)
}

func decodeDNS(root *etree.Element) dns {
	return dns{
		Enabled: xmldoc.AttrAt(root, "dns", "enable") != "no", LocalOnly: xmldoc.AttrAt(root, "domain", "localOnly") == "yes",
		Forwarders: mapped(root.FindElements("dns/forwarder"), func(e *etree.Element) forwarder {
			return forwarder{xmldoc.AttrAt(e, ".", "addr"), xmldoc.AttrAt(e, ".", "domain")}
		}),
		Hosts: mapped(root.FindElements("dns/host/hostname"), func(e *etree.Element) dnsHost { return dnsHost{xmldoc.AttrAt(e, "..", "ip"), e.Text()} }),
		SRVs: mapped(root.FindElements("dns/srv"), func(e *etree.Element) service {
			at := func(name string) string { return xmldoc.AttrAt(e, ".", name) }
			return service{at("service"), at("protocol"), at("domain"), at("target"), at("port"), at("weight"), at("priority")}
		}),
	}
}

// meanings covers all that is in the XML but the stylesheet.
func (n network) meanings() meanings {
	def := n.element()
	names := cmp.Or(def.DNS, &libvirtxml.NetworkDNS{Enable: "yes"})
	// The order of these is not kept when some are added or changed.
	set := func(items []string) string { return spell(slices.Sorted(slices.Values(items))) }
	return meanings{
		"name": n.Name, "mode": n.mode(), "domain": n.Domain, "bridge": n.Bridge, "mtu": spell(n.MTU),
		"addresses":       set(mapped(def.IPs, func(ip libvirtxml.NetworkIP) string { return spell([]any{ip.Address, ip.Prefix}) })),
		"dhcp":            spell(len(def.IPs) > 0 && def.IPs[0].DHCP == nil),
		"routes":          set(mapped(def.Routes, func(r libvirtxml.NetworkRoute) string { return spell(r) })),
		"dnsmasq_options": set(mapped(def.DnsmasqOptions.Option, func(o libvirtxml.NetworkDnsmasqOption) string { return o.Value })),
		"dns": spell([]any{
			names.Enable, n.Domain != "" && only(n.DNS).LocalOnly, names.Host,
			set(mapped(names.Forwarders, func(f libvirtxml.NetworkDNSForwarder) string { return spell(f) })),
			set(mapped(names.SRVs, func(s libvirtxml.NetworkDNSSRV) string { return spell(s) })),
		}),
	}
}

// drifted returns n, with the values of now where they differ and no stylesheet is the cause.
func (n network) drifted(ctx context.Context, now network) (network, error) {
	text, err := n.definition(ctx)
	if err != nil {
		return n, err
	}
	styled, err := decodeNetwork(text)
	if err != nil {
		return n, err
	}
	ignored := n.meanings().differ(styled.meanings())
	// From 0.7 on, upstream takes enabled = false, and leaves DNS on. Turning it off now would be a surprise.
	if len(n.DNS) > 0 && !n.DNS[0].Enabled && now.meanings()["dns"] == (network{Domain: n.Domain, DNS: []dns{{Enabled: true, LocalOnly: n.DNS[0].LocalOnly}}}).meanings()["dns"] {
		ignored = append(ignored, "dns")
	}
	next, err := overlay(n, now, slices.DeleteFunc(n.meanings().differ(now.meanings()), func(name string) bool { return slices.Contains(ignored, name) }))
	return next.completed(now), err
}

// completed fills in what libvirt has chosen for the arguments that n leaves open.
func (n network) completed(now network) network {
	if n.Bridge = cmp.Or(n.Bridge, now.Bridge); len(n.DHCP) == 0 && only(now.DHCP).Enabled {
		n.DHCP = now.DHCP
	}
	return n
}
