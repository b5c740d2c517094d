package machine

import (
	"crypto/rand"
	"net"
	"slices"
)

// KeepMACs returns want with each empty MAC filled in from the NIC in have that
// it continues, so that adding, removing or reordering NICs leaves the others
// as they were. A NIC that continues none keeps its empty MAC.
func KeepMACs(have, want []NIC) []NIC {
	out := slices.Clone(want)
	taken := map[string]bool{}
	for _, nic := range want {
		taken[nic.MAC] = true
	}
	sameLink := func(a, b NIC) bool { return a.Network == b.Network && a.Bridge == b.Bridge && a.VLAN == b.VLAN }
	for _, continues := range []func(old, next NIC) bool{
		func(old, next NIC) bool { return sameLink(old, next) && old.Address == next.Address },
		sameLink,
		func(NIC, NIC) bool { return true },
	} {
		for i := range out {
			for _, old := range have {
				if out[i].MAC == "" && !taken[old.MAC] && continues(old, out[i]) {
					out[i].MAC, taken[old.MAC] = old.MAC, true
				}
			}
		}
	}
	return out
}

// NewMAC returns a random, locally administered MAC address. It has 40 random
// bits where QEMU's usual prefix leaves 24, too few for a large bridge.
func NewMAC() string {
	mac := make(net.HardwareAddr, 6)
	_, _ = rand.Read(mac) // never fails
	mac[0] = 0x52
	return mac.String()
}
