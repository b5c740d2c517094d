package machine

import (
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
