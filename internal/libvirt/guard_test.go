//go:build linux

package libvirt

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/testbed"
)

// The machines here never run, so no rule reaches the kernel: e2e has the traffic.
func TestFiltersAndNamesAmongOtherMachines(t *testing.T) {
	t.Parallel()
	daemon, source := testbed.Start(t), testbed.BlankImage(t, 1<<30)
	d := open(t, daemon, nil)
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	virshWith := func(command, xml string) {
		path := filepath.Join(t.TempDir(), "definition.xml")
		succeed(os.WriteFile(path, []byte(xml), 0o644))
		daemon.Virsh(t, command, path)
	}
	expect := func(filters, hosts int) {
		t.Helper()
		list, xml := daemon.Virsh(t, "nwfilter-list"), daemon.Virsh(t, "net-dumpxml", "lan")
		if strings.Count(list, tagPrefix) != filters || strings.Count(xml, "<host ") != 2*hosts {
			t.Fatalf("want %d filters and %d hosts:\n%s\n%s", filters, hosts, list, xml)
		}
	}
	onLAN := func(name, address string) machine.Spec {
		spec := newSpec(name, source)
		prefix, _ := netip.ParsePrefix(address)
		spec.NICs = []machine.NIC{{Network: "lan", Address: prefix}}
		return spec
	}
	// DHCP has .4 to .6.
	lan, err := d.CreateNetwork(t.Context(), machine.Network{Name: "lan", Mode: machine.NAT, CIDR: netip.MustParsePrefix("10.84.0.0/29"), DHCP: true, Isolate: true})
	succeed(err)
	static, lost, cloned := create(t, d, onLAN("static", "10.84.0.5/29")), create(t, d, onLAN("lost", "")), create(t, d, onLAN("cloned", ""))
	expect(4, 3)
	if _, err := d.Create(t.Context(), onLAN("extra", "")); !strings.Contains(fmt.Sprint(err), "no address left") {
		t.Fatalf("a fourth machine got one of three addresses: %v", err)
	}
	expect(4, 3)

	// A machine that is removed by hand leaves its name and filter to its successor to clear.
	daemon.Virsh(t, "undefine", lost.Name)
	lost = create(t, d, onLAN("lost", "10.84.0.2/29"))
	expect(4, 3)

	// A network that guestform did not start is missing from the fence until an update.
	virshWith("net-create", `<network><name>other</name><ip address="10.84.1.1" prefix="24"/></network>`)
	if !get(t, d, static.ID).Unguarded {
		t.Fatal("a fence that lacks a network is taken to be in force")
	}
	_, err = d.UpdateNetwork(t.Context(), lan)
	if succeed(err); get(t, d, static.ID).Unguarded || !strings.Contains(daemon.Virsh(t, "nwfilter-dumpxml", fenceName), "10.84.1.0") {
		t.Fatal("the update did not mend the fence")
	}

	// A clone would not start without the filter of its original.
	own := regexp.MustCompile(`(?s)<uuid>.*?</uuid>|<disk .*?</disk>`)
	virshWith("define", own.ReplaceAllString(strings.Replace(daemon.Virsh(t, "dumpxml", "cloned"), "<name>cloned", "<name>clone", 1), ""))
	d.forgetCensus()
	for _, m := range []machine.Machine{cloned, static, lost} {
		succeed(d.Delete(t.Context(), m.ID))
	}
	expect(2, 0)
	daemon.Virsh(t, "undefine", "clone")
	d.forgetCensus()
	succeed(d.DeleteNetwork(t.Context(), lan.UUID))
	if left := daemon.Virsh(t, "nwfilter-list"); left != "" {
		t.Fatalf("filters are left: %s", left)
	}
}

func FuzzNICTag(f *testing.F) {
	f.Add(nicTag("d616a293-9f02-49bc-b491-b1fb7ea60874", "52:54:00:aa:bb:cc"))
	f.Add(fenceName)
	f.Add("guestform-web-1")
	f.Fuzz(func(t *testing.T, name string) {
		if id := taggedFor(name); id != "" && (!strings.HasPrefix(name, nicTag(id, "")) || taggedFor(nicTag(id, "52:54:00:aa:bb:cc")) != id) {
			t.Fatalf("%q is taken for a tag of %q", name, id)
		}
	})
}
