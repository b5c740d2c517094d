package native_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/provider/native"
)

func TestFaultsInFirewallsAndNetworks(t *testing.T) {
	server := providerserver.NewProtocol6(native.New(hosting.Options{}))()
	const machine, network = "guestform_machine", "guestform_network"
	for _, c := range []struct{ kind, arguments, want string }{
		{machine, `"firewall": [{"port": "22"}, {"protocol": "icmp"}, {"port": "1-9", "protocol": "udp", "from": ["::1", "10.0.0.0/8"]}]`, ""},
		{machine, `"firewall": [{"port": "80,443"}]`, "a rule of its own"},
		{machine, `"firewall": [{"port": "90-80"}]`, `write "80-90"`},
		{machine, `"firewall": [{"port": "8", "protocol": "icmp"}]`, "has no ports"},
		{machine, `"firewall": [{}]`, "check their spelling"},
		{machine, `"firewall": [null]`, "remove it"},
		{machine, `"firewall": [{"port": "22", "from": []}]`, "nobody or everybody"},
		{machine, `"firewall": [{"port": "22", "from": ["10.0.0.5/24"]}]`, `"10.0.0.0/24" for the subnet`},
		{machine, `"firewall": [{"port": "80"}], "wait_for": "ssh"`, "add { port = 22 }"},
		{machine, `"jump_host": "admin@[2001:db8::1]:2222"`, ""},
		{machine, `"jump_host": "-oProxyCommand=x"`, "not a jump host"},
		{network, `"uplink": "vmbr0", "vlan": 7, "cidr": "10.7.0.0/24", "gateway": "10.7.0.254", "isolate": true, "allow_from": ["192.0.2.1"]`, ""},
		{network, `"allow_from": ["192.0.2.1"]`, "without isolate"},
		{network, `"vlan": 7`, `uplink = "vmbr0"`},
		{network, `"mode": "bridged"`, `uplink = "vmbr0"`},
		{network, `"gateway": "10.7.0.254"`, "leave gateway out"},
		{network, `"uplink": "vmbr0"`, "set cidr"},
		{network, `"uplink": "vmbr0", "cidr": "10.7.0.0/24", "mode": "nat"`, "leave out mode, or uplink"},
		{network, `"uplink": "vmbr0", "cidr": "10.7.0.0/24", "gateway": "10.8.0.1"`, "outside 10.7.0.0/24"},
		{network, `"uplink": "vmbr0", "cidr": "10.7.0.0/24", "vlan": 4095`, "1 to 4094"},
	} {
		required := map[string]string{machine: `"name": "a", "image": "debian:13", `, network: `"name": "a", `}[c.kind]
		resp, err := server.ValidateResourceConfig(t.Context(), &tfprotov6.ValidateResourceConfigRequest{
			TypeName: c.kind, Config: &tfprotov6.DynamicValue{JSON: []byte("{" + required + c.arguments + "}")},
		})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, d := range resp.Diagnostics {
			got = append(got, d.Detail)
		}
		if len(got) != min(1, len(c.want)) || !strings.Contains(strings.ToLower(strings.Join(got, "")), c.want) {
			t.Errorf("%s: got %q, want %q", c.arguments, got, c.want)
		}
	}
}
