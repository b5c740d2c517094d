package libvirt09

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestADeviceIsDescribedByItsType(t *testing.T) {
	t.Parallel()
	for capability, want := range map[string]map[string]any{
		`type='pci'><class>0x020000</class><domain>0</domain><bus>3</bus><slot>0</slot><function>1</function>
			<product id='0x10d3'>82574L</product><vendor id='0x8086'/><iommuGroup number='12'/>`: {
			"type": "pci", "class": "0x020000", "domain": "0", "bus": "3", "slot": "0", "function": "1",
			"product_id": "0x10d3", "product_name": "82574L", "vendor_id": "0x8086", "iommu_group": "12",
		},
		`type='net'><interface>eth0</interface><link state='up'/><capability type='80203'/>`: {"type": "net", "interface": "eth0", "link_state": "up"},
		// Upstream's bus is a number, and fails on a disk's.
		`type='storage'><block>/dev/sda</block><bus>ata</bus><vendor>ATA</vendor><size>512</size>`: {"type": "storage", "block": "/dev/sda", "vendor_name": "ATA", "size": "512"},
		`type='vdpa'><chardev>/dev/vhost-vdpa-0</chardev>`:                                         {"type": "unknown"},
	} {
		got, err := describeDevice("d", "<device><name>d</name><parent>computer</parent><capability "+capability+"</capability></device>")
		if diff := cmp.Diff(map[string]any{"id": "d", "name": "d", "path": "", "parent": "computer", "capability": want}, got.Raw); diff != "" || err != nil {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}
