package telmate

import (
	"testing"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
)

func TestSchemaIsUpstreams(t *testing.T) {
	dialecttest.Schema(t, Line2(), "telmate-2.9.14")
	dialecttest.Schema(t, Line3(), "telmate-3.0.2-rc09")
}

func TestWhatProjectsUseIsSupported(t *testing.T) {
	// No release from 2.6 on has these.
	dialecttest.Usage(t, Line2(), "telmate-2", "proxmox_vm_qemu disk.id", "proxmox_vm_qemu ssh_forward_port")

	// Only the first release of 3.x has these.
	dialecttest.Usage(t, Line3(), "telmate-3", "proxmox_vm_qemu cloudinit_cdrom_storage", "proxmox_vm_qemu disk.ssd")
	first := at("3.0.1-rc1").Resource("proxmox_vm_qemu").Fields
	if !first["cloudinit_cdrom_storage"].Facts().Argument || !first["disk"].Facts().Fields["ssd"].Facts().Argument {
		t.Error("3.0.1-rc1 lacks cloudinit_cdrom_storage or disk.ssd")
	}
}
