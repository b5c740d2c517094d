package machine

import (
	"net/netip"
	"testing"
)

func TestDHCPRangeIsTheUpperHalf(t *testing.T) {
	for subnet, want := range map[string]string{
		"10.0.0.0/24":  "10.0.0.128 10.0.0.254",
		"10.0.0.8/29":  "10.0.0.12 10.0.0.14",
		"10.0.16.0/20": "10.0.24.0 10.0.31.254",
	} {
		first, last := DHCPRange(netip.MustParsePrefix(subnet))
		if got := first.String() + " " + last.String(); got != want {
			t.Errorf("%s gives %s, want %s", subnet, got, want)
		}
	}
}
