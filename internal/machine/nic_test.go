package machine

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func macs(nics []NIC) (out []string) {
	for _, nic := range nics {
		out = append(out, nic.MAC)
	}
	return out
}

func TestKeepMACs(t *testing.T) {
	have := []NIC{{Network: "front", MAC: "f"}, {Network: "back", MAC: "b"}}
	for name, c := range map[string]struct {
		want []NIC
		macs []string
	}{
		"the first removed":      {[]NIC{{Network: "back"}}, []string{"b"}},
		"one added in front":     {[]NIC{{Bridge: "br0"}, {Network: "front"}, {Network: "back"}}, []string{"", "f", "b"}},
		"one moved elsewhere":    {[]NIC{{Network: "dmz"}, {Network: "back"}}, []string{"f", "b"}},
		"a MAC given to another": {[]NIC{{Network: "front"}, {Network: "dmz", MAC: "f"}}, []string{"b", "f"}},
	} {
		if got := macs(KeepMACs(have, c.want)); !slices.Equal(got, c.macs) {
			t.Errorf("%s: got %q, want %q", name, got, c.macs)
		}
	}
}

func TestReorderingAndRemovingKeepsEachMACOnItsNetwork(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var have []NIC
		for i := range rapid.IntRange(0, 6).Draw(t, "NICs") {
			have = append(have, NIC{Network: fmt.Sprint("net", i), MAC: NewMAC()})
		}
		kept := rapid.Permutation(have).Draw(t, "order")[:rapid.IntRange(0, len(have)).Draw(t, "kept")]
		want := slices.Clone(kept)
		for i := range want {
			want[i].MAC = ""
		}
		if got := KeepMACs(have, want); !slices.Equal(got, kept) {
			t.Fatalf("got %v, want %v", got, kept)
		}
	})
}

func TestNewMACIsLocalAndUnicast(t *testing.T) {
	mac, err := net.ParseMAC(NewMAC())
	if err != nil || mac[0]&3 != 2 || NewMAC() == mac.String() {
		t.Fatalf("got %s, %v", mac, err)
	}
}
