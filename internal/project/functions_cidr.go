package project

import (
	"errors"
	"math/big"
	"net"
	"net/netip"

	"github.com/zclconf/go-cty/cty"
)

func integerOf(v cty.Value) *big.Int {
	n, _ := cty.MustParseNumberVal(textOf(v)).AsBigFloat().Int(nil)
	return n
}

// nth returns the start of the nth block of 2^bits addresses in a network. A
// negative n counts from the end.
func nth(network netip.Prefix, n *big.Int, bits int) (netip.Addr, error) {
	free := network.Addr().BitLen() - network.Bits() - bits
	if bits < 0 || free < 0 {
		return netip.Addr{}, errors.New("the prefix is too long")
	}
	blocks := new(big.Int).Lsh(big.NewInt(1), uint(free))
	if n.Sign() < 0 {
		n.Add(n, blocks)
	}
	if n.Sign() < 0 || n.Cmp(blocks) >= 0 {
		return netip.Addr{}, errors.New("the number is outside the network")
	}
	base := network.Masked().Addr().AsSlice()
	n.Lsh(n, uint(bits)).Add(n, new(big.Int).SetBytes(base))
	addr, _ := netip.AddrFromSlice(n.FillBytes(base))
	return addr, nil
}

func cidrHost(args []cty.Value) (cty.Value, error) {
	network, err := netip.ParsePrefix(textOf(args[0]))
	if err != nil {
		return cty.DynamicVal, err
	}
	addr, err := nth(network, integerOf(args[1]), 0)
	return cty.StringVal(addr.String()), err
}

func cidrSubnet(args []cty.Value) (cty.Value, error) {
	network, err := netip.ParsePrefix(textOf(args[0]))
	if err != nil {
		return cty.DynamicVal, err
	}
	bits := network.Bits() + int(integerOf(args[1]).Int64())
	addr, err := nth(network, integerOf(args[2]), network.Addr().BitLen()-bits)
	return cty.StringVal(netip.PrefixFrom(addr, bits).String()), err
}

func cidrNetmask(args []cty.Value) (cty.Value, error) {
	_, network, err := net.ParseCIDR(textOf(args[0]))
	if err != nil {
		return cty.DynamicVal, err
	}
	return cty.StringVal(net.IP(network.Mask).String()), nil
}
