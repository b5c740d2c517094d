package proxmox

import (
	"net/netip"
	"testing"

	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// A record that can be read is that of its pool, and reads the same once written.
func FuzzReadRecord(f *testing.F) {
	f.Add(network{Marker: owner.Marker{Version: 1}, Name: "lan", CIDR: netip.MustParsePrefix("10.0.0.0/24"), Turn: &turnMark{Lock: "x"}}.comment())
	f.Add(recordLead + `{"version":1,"name":"other"}`)
	f.Add(recordLead + `{"version":2,"name":"lan"}`)
	f.Add("a pool of the same name")
	f.Fuzz(func(t *testing.T, comment string) {
		n, err := readRecord(api.Object{"poolid": recordPrefix + "lan", "comment": comment})
		if err != nil {
			return
		}
		again, err := readRecord(api.Object{"poolid": n.pool(), "comment": n.comment()})
		if err != nil || n.Name != "lan" || n.Version != owner.MarkerVersion || again.comment() != n.comment() {
			t.Fatalf("%q reads as %+v, and then as %+v (%v)", comment, n, again, err)
		}
	})
}
