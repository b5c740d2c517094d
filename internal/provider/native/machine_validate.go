package native

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/hosting"
)

// A disk's name is its serial number, of which virtio has room for 20 bytes.
var diskName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,19}$`)

// faults collects what is wrong with a configuration.
type faults struct{ *diag.Diagnostics }

func (f faults) at(where path.Path, format string, a ...any) {
	f.AddAttributeError(where, "Invalid "+where.String(), hosting.Sentence(fmt.Sprintf(format, a...)))
}

// ValidateConfig implements resource.ResourceWithValidateConfig. It reports every
// fault that shows without a hypervisor.
func (r *machineResource) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	m := machineIn(ctx, &resp.Diagnostics, req.Config.Raw)
	if resp.Diagnostics.HasError() {
		return
	}
	f := faults{&resp.Diagnostics}
	if known(m.CPUs) && m.CPUs.ValueInt64() < 1 {
		f.at(path.Root("cpus"), "a machine needs at least 1 CPU")
	}
	for _, tag := range m.Tags.Elements() {
		if tag.IsNull() || tag.Equal(types.StringValue("")) {
			f.at(path.Root("tags"), "a tag is empty: remove it, with compact() for example")
		} else if s, _ := tag.(types.String); checkPrintable(s.ValueString()) != nil {
			f.at(path.Root("tags"), "%v", checkPrintable(s.ValueString()))
		}
	}
	f.checkDisks(m)
	f.checkNetworks(m, r.review.IsOpen())
	f.checkFirewall(m)
	f.checkCloudInit(m)
}

func checkPrintable(s string) error {
	for _, r := range strings.ReplaceAll(s, "\r\n", "\n") {
		if unicode.IsControl(r) && r != '\n' && r != '\t' || r == 0xfffe || r == 0xffff {
			return fmt.Errorf("it holds the control character %U, which the hypervisor cannot store: remove it", r)
		}
	}
	return nil
}

func (f faults) checkDisks(m machineModel) {
	attached := map[string]string{}
	for name, d := range m.disks() {
		where := path.Root("disks").AtMapKey(name)
		if !diskName.MatchString(name) || name == "root" {
			f.at(where, `%q cannot name a disk: use up to 20 letters, digits, "-" and "_", and not "root"`, name)
		}
		if d.Size.IsNull() && d.Volume.IsNull() || known(d.Size) && known(d.Volume) {
			f.at(where, "a disk takes either size, for one that lives with the machine, or volume, to attach a guestform_volume")
		}
		if !known(d.Volume) {
			continue
		}
		if other, twice := attached[d.Volume.ValueString()]; twice {
			f.at(path.Root("disks"), "volume %s is attached as both %q and %q: attach it once", d.Volume, min(name, other), max(name, other))
		}
		attached[d.Volume.ValueString()] = name
	}
}

// checkNetworks leaves a MAC that is given twice to a review, if there is one.
func (f faults) checkNetworks(m machineModel, reviewed bool) {
	macs := map[string]bool{}
	for i, n := range m.nics() {
		where := path.Root("networks").AtListIndex(i)
		if m.Networks.Elements()[i].IsNull() {
			f.at(where, "it is null: remove it from the list")
		}
		if known(n.Name) && known(n.Bridge) {
			f.at(where, "an interface takes either name, for a network, or bridge")
		}
		f.checkVLAN(where.AtName("vlan"), n.VLAN)
		if mac, err := parseMAC(n.MAC.ValueString()); known(n.MAC) && err != nil {
			f.at(where.AtName("mac"), "%v", err)
		} else if known(n.MAC) && macs[mac] && !reviewed {
			f.at(where.AtName("mac"), "another interface has %s too: give each its own, or leave mac out", mac)
		} else {
			macs[mac] = true
		}
		f.checkAddressing(where, n, known(m.NetworkConfig))
	}
	for i, server := range m.DNS.Elements() {
		if s, _ := server.(types.String); !s.IsUnknown() {
			if _, err := netip.ParseAddr(s.ValueString()); err != nil {
				f.at(path.Root("dns").AtListIndex(i), `%s is not an address: write one such as "9.9.9.9"`, s)
			}
		}
	}
	if len(m.DNS.Elements()) > 0 && known(m.NetworkConfig) {
		f.at(path.Root("dns"), "network_config replaces what dns would write: put the servers there, under nameservers")
	}
	wait := machine.Condition(m.WaitFor.ValueString())
	if known(m.Networks) && len(m.nics()) == 0 && (wait == machine.WaitSSH || wait == machine.WaitAddress) {
		f.at(path.Root("wait_for"), `a machine with no networks never has an address: wait for "cloud-init" or "none"`)
	}
}

func (f faults) checkVLAN(where path.Path, tag types.Int64) {
	if vlan := tag.ValueInt64(); known(tag) && (vlan < 1 || vlan > 4094) {
		f.at(where, "%d is not a VLAN tag: use 1 to 4094, or leave vlan out", vlan)
	}
}

func (f faults) checkAddressing(where path.Path, n nicModel, ownConfig bool) {
	address, err := netip.ParsePrefix(n.Address.ValueString())
	switch bare, bareErr := netip.ParseAddr(n.Address.ValueString()); {
	case !known(n.Address):
	case bareErr == nil:
		f.at(where.AtName("address"), `%s has no prefix length: write "%s/%d", or whatever the subnet's is`, n.Address, bare, map[bool]int{true: 24, false: 64}[bare.Is4()])
	case err != nil:
		f.at(where.AtName("address"), `%s is not an address: write one such as "10.0.0.5/24", or leave address out for DHCP`, n.Address)
	case address.Addr().Is4() && address.Bits() < 31 && address.Masked() == address:
		f.at(where.AtName("address"), "%s is the subnet, not an address in it: write one such as %q", n.Address, netip.PrefixFrom(address.Addr().Next().Next(), address.Bits()))
	}
	switch gateway, err := netip.ParseAddr(n.Gateway.ValueString()); {
	case !known(n.Gateway):
	case err != nil:
		f.at(where.AtName("gateway"), `%s is not an address: write one such as "10.0.0.1", with no prefix length`, n.Gateway)
	case n.Address.IsNull():
		f.at(where.AtName("gateway"), "an interface without address gets its gateway by DHCP: set address too, or leave gateway out")
	case ownConfig:
		f.at(where.AtName("gateway"), "network_config replaces what gateway would write: put the route there")
	case address.IsValid() && address.Addr().Is4() != gateway.Is4():
		f.at(where.AtName("gateway"), "%s and the address %s are of different IP versions: give a gateway of the address's", gateway, address)
	}
}

func (f faults) checkCloudInit(m machineModel) {
	// No path here: the engine would quote the lines, and with them a private key.
	if _, err := cloudinit.NormalizeKeys(stringsIn(m.SSHKeys.Elements())); err != nil {
		f.AddError("Invalid ssh_keys", hosting.Sentence(err.Error()))
	} else if m.verbatim() && len(m.SSHKeys.Elements()) > 0 {
		f.AddError("Invalid ssh_keys", "With cloud_init_defaults = false nothing is added to user_data: put the keys there, and leave ssh_keys out.")
	}
	if !m.UserData.IsNull() && !m.UserDataWO.IsNull() {
		f.at(path.Root("user_data"), "set either user_data or user_data_wo, not both")
	}
	if m.UserDataWO.IsNull() != m.UserDataWOVersion.IsNull() && !m.UserDataWO.IsUnknown() && !m.UserDataWOVersion.IsUnknown() {
		f.AddError("Invalid user_data_wo", "user_data_wo and user_data_wo_version go together, since the plan cannot see a write-only value change: set both or neither.")
	}
	if !m.CloudInitDefaults.IsUnknown() {
		reportDocuments(f.Diagnostics, m, false)
	}
}

// reportDocuments adds the errors, or else the warnings, in m's cloud-init data.
func reportDocuments(diags *diag.Diagnostics, m machineModel, warnings bool) {
	userData := func(s string) []cloudinit.Problem { return cloudinit.CheckUserData(s, m.verbatim()) }
	vendorData := func(s string) []cloudinit.Problem { return cloudinit.CheckVendorData(s, m.verbatim()) }
	for _, doc := range []struct {
		arg   string
		value types.String
		check func(string) []cloudinit.Problem
	}{
		{"user_data", m.UserData, userData}, {"user_data_wo", m.UserDataWO, userData},
		{"vendor_data", m.VendorData, vendorData}, {"network_config", m.NetworkConfig, cloudinit.CheckNetworkConfig},
	} {
		if !known(doc.value) {
			continue
		}
		var lines []string
		for _, problem := range doc.check(doc.value.ValueString()) {
			if problem.Warning != warnings {
				continue
			}
			if problem.Line > 0 {
				problem.Message = fmt.Sprintf("Line %d of %s: %s", problem.Line, doc.arg, problem.Message)
			}
			lines = append(lines, hosting.Sentence(problem.Message))
		}
		// No path here either: these documents can hold secrets.
		if len(lines) > 0 && warnings {
			diags.AddWarning(fmt.Sprintf("Doubtful %s in machine %s", doc.arg, m.Name), strings.Join(lines, "\n"))
		} else if len(lines) > 0 {
			diags.AddError("Invalid "+doc.arg, strings.Join(lines, "\n"))
		}
	}
}
