package libvirt08

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
)

func TestSchemaIsUpstreams(t *testing.T) {
	t.Parallel()
	dialecttest.Schema(t, Provider(), "libvirt-0.8.3")
}

func TestWhatPublicProjectsUseIsSupported(t *testing.T) {
	t.Parallel()
	// A URI's scheme is a value of uri's, which project.Dialect.LibvirtURL reads.
	dialecttest.Usage(t, Provider(), "libvirt-0.8", "provider uri-scheme")
}

func TestDriveNamesGoOnPastZ(t *testing.T) {
	t.Parallel()
	for index, name := range map[int]string{0: "vda", 25: "vdz", 26: "vdaa", 27: "vdab", 702: "vdaaa"} {
		if driveName("vd", index) != name || indexOfDrive(name) != index {
			t.Errorf("%d is %s, and %s is %d", index, driveName("vd", index), name, indexOfDrive(name))
		}
	}
}

func TestDHCPGetsAllButTheHostsAddress(t *testing.T) {
	t.Parallel()
	for subnet, want := range map[string][3]string{
		"10.1.2.0/24": {"10.1.2.1", "10.1.2.2", "10.1.2.254"}, "10.1.2.8/29": {"10.1.2.9", "10.1.2.10", "10.1.2.14"},
		"10.0.0.0/8": {"10.0.0.1", "10.0.0.2", "10.0.255.254"}, "fd00::/64": {"fd00::1", "fd00::2", "fd00::fffe"},
	} {
		e := subnetElement(netip.MustParsePrefix(subnet), true)
		if got := [3]string{e.Address, e.DHCP.Ranges[0].Start, e.DHCP.Ranges[0].End}; got != want {
			t.Errorf("%s: got %v, want %v", subnet, got, want)
		}
	}
}

func TestANICKeepsItsMACWhereverItsBlockGoes(t *testing.T) {
	t.Parallel()
	had := []nic{{MAC: "A", Network: "a", NetworkID: "1"}, {MAC: "B", Network: "b", NetworkID: "2"}, {MAC: "C", Bridge: "br0"}}
	for want, given := range map[string][]nic{
		"BC":  {{NetworkID: "2"}, {Bridge: "br0"}},
		"-AB": {{Network: "new"}, {Network: "a"}, {Network: "b"}},
		"ABC": {{Network: "a"}, {Network: "moved"}, {Bridge: "br0"}},
		"C-":  {{Network: "a", MAC: "c"}, {Network: "b", MAC: "D"}},
	} {
		got := ""
		for _, n := range matchNICs(had, given) {
			got += (n.MAC + "-")[:1]
		}
		if got != want {
			t.Errorf("%+v: got %s, want %s", given, got, want)
		}
	}
}

func TestAPCIDeviceIsDescribed(t *testing.T) {
	t.Parallel()
	got, err := describeDevice(`<device><name>pci_0000_01_00_0</name><parent>computer</parent><capability type='pci'>
		<class>0x030000</class><domain>0</domain><bus>1</bus><slot>0</slot><function>0</function>
		<product id='0x1b80'>GPU</product><vendor id='0x10de'>Maker</vendor>
		<iommuGroup number='14'><address domain='0x0000' bus='0x01' slot='0x00' function='0x1'/></iommuGroup></capability></device>`)
	if err != nil {
		t.Fatal(err)
	}
	capability := got["capability"].([]any)[0].(map[string]any)
	for name, want := range map[string]any{
		"type": "pci", "class": "0x030000", "bus": "1", "vendor": map[string]any{"id": "0x10de", "name": "Maker"},
		"iommu_group": []any{map[string]any{"number": "14", "addresses": []any{map[string]any{"domain": "0x0000", "bus": "0x01", "slot": "0x00", "function": "0x1"}}}},
	} {
		if !reflect.DeepEqual(capability[name], want) {
			t.Errorf("%s: got %v, want %v", name, capability[name], want)
		}
	}
}
