package machine

import (
	"net/netip"
	"testing"
)

func FuzzParsePorts(f *testing.F) {
	for _, seed := range []string{"22", " 80 - 90", "0", "65536", "9-1", "80,443", "-1", "ssh"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		ports, err := ParsePorts(s)
		if err != nil {
			return
		}
		if again, err := ParsePorts(ports.String()); err != nil || again != ports || ports.First == 0 || ports.First > ports.Last {
			t.Errorf("%q gave %+v, and then %+v, %v", s, ports, again, err)
		}
	})
}

func TestInbound(t *testing.T) {
	subnet, office, world := netip.MustParsePrefix("10.1.0.0/24"), netip.MustParsePrefix("192.0.2.0/28"), netip.MustParsePrefix("0.0.0.0/0")
	closed, insiders := Network{CIDR: subnet, Isolate: true, AllowFrom: []netip.Prefix{office}}, []netip.Prefix{subnet, office}
	public := Rule{TCP, Ports{443, 443}, []netip.Prefix{world}}
	own := &Firewall{Allow: []Rule{{TCP, Ports{22, 22}, nil}, public}}
	for name, c := range map[string]struct {
		firewall, want *Firewall
		network        Network
	}{
		"neither":            {network: Network{CIDR: subnet}},
		"only a firewall":    {own, own, Network{CIDR: subnet}},
		"only isolation":     {nil, &Firewall{Allow: []Rule{{AnyProtocol, Ports{}, insiders}}}, closed},
		"both":               {own, &Firewall{Allow: []Rule{{TCP, Ports{22, 22}, insiders}, public}}, closed},
		"no rules, isolated": {&Firewall{}, &Firewall{}, closed},
	} {
		if got := Inbound(c.firewall, c.network); !got.Equal(c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
	if own.Allow[0].From != nil {
		t.Error("Inbound changed the machine's own rules")
	}
}
