package doctor

import (
	"fmt"
	"slices"

	"github.com/guestform/guestform/internal/project"
)

func (e *exam) checkTelmate(r *project.Resource) {
	switch kind(r) {
	case "vm_qemu":
		e.checkKeys(r, r.Get("sshkeys"))
	case "lxc":
		e.checkKeys(r, r.Get("ssh_public_keys"))
		e.checkContainerMove(r)
	case "cloud_init_disk":
		e.checkSeed(r)
	}
}

// checkContainerMove speaks only where the files show a cluster, since a container
// on a lone node never moves.
func (e *exam) checkContainerMove(r *project.Resource) {
	node, ha := r.Get("target_node"), r.Get("hastate").String() != ""
	cluster := slices.ContainsFunc(e.Resources, func(other *project.Resource) bool {
		name := other.Get("target_node").String()
		return other.Provider == r.Provider && name != "" && node.String() != "" && name != node.String()
	})
	ignored := slices.ContainsFunc(r.IgnoredChanges(), func(i project.Ignored) bool { return i.Steps[0] == "target_node" || i.Steps[0] == "all" })
	if ignored || !ha && !cluster {
		return
	}
	severity := Info
	if ha {
		severity = Warning
	}
	e.add(severity, ContainerMove, node.At,
		fmt.Sprintf("If %s is moved to another node, by hand or by HA, Telmate/proxmox can plan to make it again, and then fail on the taken id.", r.Block()),
		"Add lifecycle { ignore_changes = [target_node] }, and read the plan after a move.")
}
