package adopt

import (
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/project"
)

// guestType is another provider's resource type for a guest. The dialects cannot tell these:
// adopt also takes the types and releases that they do not serve.
type guestType struct {
	// dialect is either line of its provider: both have the same settings.
	dialect project.Dialect
	kind    machine.Kind
	// id names the attributes that may hold the guest's id, best first.
	id []string
}

// shortType drops what bpg's long type names have and its short ones lack.
func shortType(name string) string { return strings.Replace(name, "_virtual_environment_", "_", 1) }

func guestTypeOf(name string) (guestType, bool) {
	switch shortType(name) {
	case "proxmox_vm", "proxmox_vm2", "proxmox_cloned_vm":
		return guestType{project.BPG, machine.VM, []string{"id", "vm_id"}}, true
	case "proxmox_container":
		return guestType{project.BPG, machine.Container, []string{"id", "vm_id"}}, true
	case "proxmox_vm_qemu":
		return guestType{project.Telmate3, machine.VM, []string{"id", "vmid"}}, true
	case "proxmox_lxc", "proxmox_lxc_guest":
		return guestType{project.Telmate3, machine.Container, []string{"id", "vmid", "guest_id"}}, true
	case "libvirt_domain":
		// From 0.9, id is the number of the running domain.
		return guestType{project.Libvirt09, machine.VM, []string{"uuid", "id"}}, true
	}
	return guestType{}, false
}

// isPart reports whether a resource of this type can be a part of a guest, which
// its destruction would take away.
func isPart(name string) bool {
	return slices.Contains([]string{
		"libvirt_volume", "libvirt_cloudinit_disk", "libvirt_ignition", "libvirt_combustion", "libvirt_network", "libvirt_pool",
		"proxmox_file", "proxmox_download_file", "proxmox_oci_image", "proxmox_pool",
		"proxmox_cloud_init_disk", "proxmox_storage_iso",
	}, shortType(name)) || isAttachment(name)
}

// isAttachment is isPart for the types that name their guest, not the other way round.
func isAttachment(name string) bool {
	return slices.Contains([]string{"proxmox_haresource", "proxmox_pool_membership", "proxmox_lxc_disk"}, shortType(name))
}

// twinsOf returns the attributes of a guestform_machine that may mean what one of
// another provider's does.
func twinsOf(attribute string) []string {
	switch attribute {
	case "id", "uuid", "vm_id", "vmid", "guest_id":
		return []string{"id", "vm_id"}
	case "name", "hostname":
		return []string{"name"}
	case "node_name", "target_node", "current_node":
		return []string{"node"}
	case "vcpu":
		return []string{"cpus"}
	case "default_ipv4_address", "ssh_host", "addresses", "ipv4_addresses", "eth0":
		return []string{"address"}
	}
	return nil
}
