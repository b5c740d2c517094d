package proxmox

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/size"
)

const (
	minVMID = 100
	maxVMID = 999_999_999
	// minMemory is the least that Proxmox takes.
	minMemory = 16 * size.MiB
)

var (
	validName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?)*$`)
	validTag  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_+.-]*$`)
	validKey  = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)
)

func checkName(name string) error {
	if !validName.MatchString(name) {
		return machine.Argf("name", `Proxmox takes only host names, and %q is not one: use letters, digits, "-" and ".", starting and ending with a letter or digit`, name)
	}
	return nil
}

func checkTags(tags []string) error {
	for _, tag := range tags {
		if !validTag.MatchString(tag) {
			return machine.Argf("tags", `Proxmox does not take the tag %q: use letters, digits, "_", "+", "." and "-", starting with a letter or digit`, tag)
		}
	}
	return nil
}

// validate refuses what no cluster could honour. It skips what is zero.
func validate(plan *machine.Plan, spec machine.Spec, root bool) error {
	if spec.VMID != 0 && (spec.VMID < minVMID || spec.VMID >= volumeOwner) {
		return machine.Argf("vm_id", "%d is not a usable id: choose one from %d to %d", spec.VMID, minVMID, volumeOwner-1)
	}
	if spec.Memory != 0 && spec.Memory < minMemory {
		return machine.Argf("memory", "Proxmox gives no guest less than %s: raise memory", minMemory)
	}
	if err := checkTags(spec.Settings.Tags); err != nil {
		return err
	}
	if spec.Description != nil && strings.Contains(*spec.Description, markerOpen) {
		return machine.Argf("description", "%q starts guestform's own record in a guest's notes: take it out of description", markerOpen)
	}
	if err := checkFirewallRoom(spec.Firewall); err != nil {
		return err
	}
	if spec.LibvirtXML != "" {
		plan.Notef(fmt.Sprintf("Machine %q does not use its libvirt fragment", spec.Name), "It applies only on libvirt, and this is Proxmox.")
	}
	for _, key := range sortedNames(spec.Proxmox) {
		if err := checkRawKey(spec, key, root); err != nil {
			return err
		}
	}
	switch spec.Kind {
	case machine.Container:
		return validateContainer(spec)
	case machine.VM:
		return validateVM(spec)
	}
	return nil
}

func validateVM(spec machine.Spec) error {
	if spec.Privileged {
		return machine.Argf("privileged", `only a container can be privileged: remove privileged, or set kind = "container"`)
	}
	for _, name := range sortedNames(spec.Disks) {
		if spec.Disks[name].Path != "" {
			return machine.Argf("disks", "disk %q has a path, which only a container can mount: remove it, and mount the disk from user_data", name)
		}
	}
	return nil
}

func validateContainer(spec machine.Spec) error {
	in := spec.CloudInit
	for _, arg := range []struct {
		name string
		set  bool
	}{
		{"user_data", in.UserData != "" || spec.Settings.UserDataVersion != nil}, {"vendor_data", in.VendorData != ""},
		{"network_config", in.NetworkConfig != ""}, {"cloud_init_defaults", in.Verbatim},
		{"on_cloud_init_change", spec.Settings.OnCloudInitChange == machine.Rerun},
	} {
		if arg.set {
			return machine.Argf(arg.name, `a Proxmox container has no cloud-init, so it cannot honour %s: remove that and set the container up over SSH, or use kind = "vm"`, arg.name)
		}
	}
	if in.User != "" && in.User != machine.ContainerUser {
		return machine.Argf("user", "Proxmox gives a container's keys to root, and makes no user %q: remove user", in.User)
	}
	if spec.Firmware != "" {
		return machine.Argf("firmware", "a container runs on its node's kernel, and has no firmware: remove firmware")
	}
	mounted := map[string]string{}
	for _, name := range sortedNames(spec.Disks) {
		at := spec.Disks[name].Path
		switch {
		case !path.IsAbs(at) || at == "/" || at != path.Clean(at) || strings.ContainsAny(at, ",=\n"):
			return machine.Argf("disks", `disk %q needs the path at which the container mounts it, such as path = "/srv/data", without a comma or a final slash`, name)
		case mounted[at] != "":
			return machine.Argf("disks", "disks %q and %q are both mounted at %s: give each its own path", mounted[at], name, at)
		}
		mounted[at] = name
	}
	return nil
}

// argumentFor returns the argument that sets a key which the escape hatch may not.
func argumentFor(key, value string) string {
	switch family := busOf(key); {
	case family == "net", family == "ipconfig":
		return "networks"
	case key != tpmKey && volumeKey.MatchString(key) && api.ParseProperties(value, "file")["media"] != "cdrom":
		return "disk, disks and firmware"
	}
	return map[string]string{
		"name": "name", "hostname": "name", "description": "description", "tags": "tags", "onboot": "autostart", "memory": "memory",
		"cores": "cpus", "sockets": "cpus", "vcpus": "cpus", "bios": "firmware", "nameserver": "dns", "unprivileged": "privileged",
		"pool": "pool", "vmid": "vm_id", "node": "nodes", "storage": "storage", "ostemplate": "image", "start": "running",
		"sshkeys": "ssh_keys", "ssh-public-keys": "ssh_keys", "password": "ssh_keys", "ciuser": "user",
		"cipassword": "user_data", "cicustom": "user_data", "ciupgrade": "user_data", "citype": "user_data",
	}[key]
}

func checkRawKey(spec machine.Spec, key string, root bool) error {
	value := spec.Proxmox[key]
	switch arg := argumentFor(key, value); {
	case arg != "":
		return machine.Argf("proxmox", "guestform sets the key %q itself: use %s instead", key, arg)
	case !validKey.MatchString(key), slices.Contains([]string{"delete", "revert", "digest", "force", "skiplock", "lock", "template", "background_delay"}, key):
		return machine.Argf("proxmox", "%q is not a setting of a guest: remove it", key)
	case strings.TrimSpace(value) == "":
		return machine.Argf("proxmox", "the key %q is empty: give it a value, or leave it out to unset it", key)
	case drive{volume: api.ParseProperties(value, "file")["file"]}.isCloudInit():
		return machine.Argf("proxmox", "a cloud-init drive in %q would compete with guestform's seed: remove it, and use user_data", key)
	case !root && needsRoot(spec, key, value):
		return machine.Argf("proxmox", "Proxmox lets only root@pam, with a password, set %s to %q; no token can. "+
			"Remove it, use a resource mapping for a device, or set it on the node by hand", key, value)
	}
	return nil
}

func needsRoot(spec machine.Spec, key, value string) bool {
	switch options := api.ParseProperties(value, "host"); busOf(key) {
	case "args", "affinity", "hugepages", "vmgenid", "hookscript", "parallel", "dev", "ivshmem", "keephugepages":
		return true
	case "arch":
		return spec.Kind == machine.VM
	case "serial":
		return value != "socket"
	case "hostpci", "usb":
		return cmp.Or(options["host"], "spice") != "spice" || options["romfile"] != ""
	case "features":
		return spec.Privileged || !slices.Equal(sortedNames(options), []string{"nesting"})
	}
	return false
}
