package native

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/guestform/guestform/internal/machine"
)

// ValidateConfig implements resource.ResourceWithValidateConfig. It reports every
// fault that shows without a hypervisor.
func (r *networkResource) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	var m networkModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	f, n := faults{&resp.Diagnostics}, m.network()
	f.checkSources(path.Root("allow_from"), m.AllowFrom)
	f.checkVLAN(path.Root("vlan"), m.VLAN)
	if len(m.AllowFrom.Elements()) > 0 && !m.Isolate.IsUnknown() && !n.Isolate {
		f.at(path.Root("allow_from"), "without isolate = true every subnet is let in already: set that, or leave allow_from out")
	}
	switch {
	case m.Uplink.IsUnknown():
	case m.Uplink.IsNull() && n.Mode == machine.Bridged:
		f.at(path.Root("mode"), `a bridged network lies on a bridge of the hosts: name it, as in uplink = "vmbr0"`)
	case m.Uplink.IsNull() && known(m.VLAN):
		f.at(path.Root("vlan"), `a VLAN needs a bridge of the hosts to carry it: name that, as in uplink = "vmbr0"`)
	case m.Uplink.IsNull() && known(m.Gateway):
		f.at(path.Root("gateway"), "only a network with an uplink has a router of its own choosing: leave gateway out, and it is the subnet's first address")
	case m.Uplink.IsNull():
	case known(m.Mode) && n.Mode != machine.Bridged:
		f.at(path.Root("mode"), "a network with an uplink is bridged, and its router decides where it leads: leave out mode, or uplink")
	case m.CIDR.IsNull():
		f.at(path.Root("cidr"), "a network with an uplink needs the subnet that its router serves: set cidr")
	case n.DHCP:
		f.at(path.Root("dhcp"), "on an uplink, DHCP is the router's business: leave dhcp out")
	case known(m.Gateway) && !n.Gateway.IsValid():
		f.at(path.Root("gateway"), `%s is not an address: write one such as "10.0.0.1", with no prefix length`, m.Gateway)
	case known(m.Gateway) && n.CIDR.IsValid() && !n.CIDR.Contains(n.Gateway):
		f.at(path.Root("gateway"), "%s is outside %s: give the router's address in that subnet", n.Gateway, n.CIDR)
	}
}

func checkSubnet(s string) error {
	subnet, err := netip.ParsePrefix(s)
	switch {
	case err != nil || !subnet.Addr().Is4():
		return fmt.Errorf(`%q is not an IPv4 subnet: write one such as "10.10.0.0/24"`, s)
	case subnet != subnet.Masked():
		return fmt.Errorf("%q is an address, not a subnet: write %q", s, subnet.Masked())
	case subnet.Bits() < 16 || subnet.Bits() > 29:
		return fmt.Errorf("%q is too large or too small: use a prefix length from 16 to 29", s)
	}
	return nil
}

var domainName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?$`)

func checkDomain(s string) error {
	if !domainName.MatchString(s) {
		return fmt.Errorf(`%q is not a domain: write one such as "lab.internal"`, s)
	}
	return nil
}
