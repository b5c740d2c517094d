package adopt

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
)

func TestFirewallAndJumpHostAreWritten(t *testing.T) {
	rules := []machine.Rule{
		{Protocol: machine.UDP, Ports: machine.Ports{First: 1, Last: 9}, From: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}},
		{Protocol: machine.ICMP},
	}
	for want, firewall := range map[string]*machine.Firewall{
		`networks = [] jump_host = "gate"`:                                                                 nil,
		`networks = [] firewall = [] jump_host = "gate"`:                                                   {},
		`firewall = [ { port = "1-9", protocol = "udp", from = ["10.0.0.0/8"] }, { protocol = "icmp" }, ]`: {Allow: rules},
	} {
		var g guest
		g.Kind, g.Description, g.Adopted, g.Firewall, g.Settings.JumpHost = machine.VM, new(""), true, firewall, "gate"
		if got := strings.Join(strings.Fields(g.blocks("")[0]), " "); !strings.Contains(got, want) {
			t.Errorf("want %s in: %s", want, got)
		}
	}
}
