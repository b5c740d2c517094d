package diagram

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/size"
)

func guest(name, node string, kind machine.Kind, nics ...machine.NIC) machine.Machine {
	return machine.Machine{Node: node, State: machine.Running, Spec: machine.Spec{Name: name, Kind: kind, CPUs: 2, Memory: size.GiB, NICs: nics}}
}

func TestMermaid(t *testing.T) {
	inside := machine.NIC{Network: "acme", Address: netip.MustParsePrefix("10.1.0.5/24")}
	leased := guest(`say "end" <b>`, "pve1", machine.VM, machine.NIC{})
	leased.Addresses, leased.State = []netip.Addr{netip.MustParseAddr("192.0.2.9")}, machine.Paused
	got := Mermaid([]Site{{
		Machines: []machine.Machine{guest("lb", "pve2", machine.Container, machine.NIC{Bridge: "vmbr0", VLAN: 7}, inside), leased},
		Networks: []machine.Network{{Name: "acme", Mode: machine.Isolated, CIDR: inside.Address.Masked(), Isolate: true}},
	}, {
		// Another hypervisor's default network is another network.
		Machines: []machine.Machine{guest("far", "kvm", machine.VM, machine.NIC{})},
	}})
	want := `flowchart LR
  net1{{"acme<br/>10.1.0.0/24<br/>isolated, keeps others out"}}
  subgraph node2["pve1"]
    m3["say #34;end#34; #60;b#62;<br/>vm, 2 CPUs, 1GiB<br/>paused"]
  end
  subgraph node4["pve2"]
    m5("lb<br/>container, 2 CPUs, 1GiB")
  end
  net6{{"vmbr0<br/>VLAN 7"}}
  net6 ---|"DHCP"| m5
  net1 ---|"10.1.0.5"| m5
  net7{{"default network"}}
  net7 ---|"192.0.2.9 (DHCP)"| m3
  subgraph node8["kvm"]
    m9["far<br/>vm, 2 CPUs, 1GiB"]
  end
  net10{{"default network"}}
  net10 ---|"DHCP"| m9
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
