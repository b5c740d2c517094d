package libvirt

import (
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/machine"
)

// checkForeign refuses the arguments that only a cluster, or another kind, can
// honour. Those that do no harm on one host get a note, so that one file runs
// on both hypervisors.
func (c *conn) checkForeign(plan *machine.Plan, spec machine.Spec) error {
	for _, arg := range []struct {
		name string
		set  bool
	}{{"pool", spec.Pool != ""}, {"ha", spec.HA}, {"vm_id", spec.VMID != 0}} {
		if arg.set {
			return machine.Argf(arg.name, "%s needs Proxmox, and %s is libvirt: remove it", arg.name, c.URL())
		}
	}
	if spec.Privileged && spec.Kind == machine.VM {
		return machine.Argf("privileged", `only a container can be privileged: remove privileged, or set kind = "container"`)
	}
	for _, name := range sortedNames(spec.Disks) {
		if spec.Disks[name].Path != "" && spec.Kind == machine.VM {
			return machine.Argf("disks", "disk %q has a path, which only a container can mount: remove it, and mount the disk from user_data", name)
		}
	}
	if err := c.checkNodes("nodes", spec.Nodes...); err != nil {
		return err
	}
	if spec.Spread != "" {
		plan.Notef(fmt.Sprintf("The machines of spread %q share one host", spec.Spread), "%s is a single host, so they cannot be kept apart.", c.URL())
	}
	if len(spec.Proxmox) > 0 {
		plan.Notef(fmt.Sprintf("Machine %q does not use its proxmox keys", spec.Name), "They apply only on Proxmox, and %s is libvirt.", c.URL())
	}
	return nil
}

func (c *conn) checkForeignImage(spec machine.ImageSpec) error {
	if spec.Name != "" {
		return machine.Argf("name", "only a Proxmox template has a name, and %s is libvirt: remove it", c.URL())
	}
	return c.checkNodes("node", spec.Node)
}

// checkNodes refuses a choice of nodes that leaves this host out.
func (c *conn) checkNodes(arg string, nodes ...string) error {
	if len(nodes) == 0 || slices.Contains(nodes, "") || slices.Contains(nodes, c.host.name) {
		return nil
	}
	return machine.Argf(arg, "the only node of %s is %q: name that in %s, or remove %[3]s", c.URL(), c.host.name, arg)
}
