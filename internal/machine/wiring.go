package machine

import (
	"context"
	"net/netip"
)

// Surveyor is a Driver that can describe its networks.
type Surveyor interface {
	Wiring(ctx context.Context) (Wiring, error)
}

// Wiring says which NICs can hear each other, and which addresses the hypervisor
// has used or given out.
type Wiring struct {
	// Bridges holds the bridge behind each network, and under "" that behind the
	// default one.
	Bridges map[string]string
	// NamesBridges says that a NIC's Network is the name of a bridge, unless
	// Bridges has it.
	NamesBridges bool
	// Islands are the bridges that lead nowhere, so that each node of a cluster
	// has a separate one.
	Islands []string
	// Tagged holds the bridges that are a VLAN of another.
	Tagged map[string]VLAN
	// Subnets holds those of the private networks that are up, by name.
	Subnets map[string]netip.Prefix
	Hosts   []HostAddress
	Leases  []Lease
}

// VLAN is a tag on a bridge.
type VLAN struct {
	Bridge string
	Tag    int
}

// HostAddress is an address that a node has on a bridge.
type HostAddress struct {
	Node, Bridge string
	// Network names the private network that the bridge belongs to, if any.
	Network string
	Address netip.Prefix
}

// Lease is an address that a network's DHCP server has given to a client.
type Lease struct {
	Network string
	Address netip.Addr
	// MAC is in lower case. A reservation may name only the Client.
	MAC, Client string
	// Reserved says that it is in the network's definition, and never expires.
	Reserved bool
}
