package machine

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"
)

// FreeSubnet picks a /24 that overlaps none of used. The name decides where the
// search starts, so a network made again gets the same one.
func FreeSubnet(name string, used []netip.Prefix) (netip.Prefix, error) {
	start := crc32.ChecksumIEEE([]byte(name))
	for i := range uint32(256) {
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 213, byte(start + i), 0}), 24)
		if !slices.ContainsFunc(used, subnet.Overlaps) {
			return subnet, nil
		}
	}
	return netip.Prefix{}, Argf("cidr", "no subnet of 10.213.0.0/16 is free: set cidr")
}

// NthAddress returns the address n after the start of an IPv4 subnet.
func NthAddress(subnet netip.Prefix, n uint32) netip.Addr {
	addr := subnet.Masked().Addr().As4()
	binary.BigEndian.PutUint32(addr[:], binary.BigEndian.Uint32(addr[:])+n)
	return netip.AddrFrom4(addr)
}

// DHCPRange returns the addresses of an IPv4 subnet that DHCP hands out: its upper half,
// less the broadcast address. The lower half is left for static addresses.
func DHCPRange(subnet netip.Prefix) (first, last netip.Addr) {
	count := uint32(1) << (32 - subnet.Bits())
	return NthAddress(subnet, count/2), NthAddress(subnet, count-2)
}
