package setup

import (
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox"
)

const rolePrefix = "Guestform"

// role is a set of privileges, and the one path where the user holds it.
type role struct {
	id, path   string
	privileges []string
}

// propagates reports whether the role holds below its path too. On "/" it must
// not: Sys.Console there is for HA, and below it would open the nodes' consoles.
func (r role) propagates() bool { return r.path != "/" }

// rolesFor groups the driver's needs into a role for each path. Each optional
// job gets its own, so that a run which does not ask for it leaves it as it is.
func rolesFor(major int, o Options) []role {
	var roles []role
	for _, grant := range proxmox.Privileges(major) {
		suffix := strings.ReplaceAll(grant.Path, "/", "-")
		switch {
		case grant.Job == proxmox.JobHA && o.HA:
			suffix = "-ha" + suffix
		case grant.Job == proxmox.JobPrivilege && o.PrivilegedContainers:
			suffix = "-privileged" + suffix
		case (grant.Job == proxmox.JobNetworks || grant.Job == proxmox.JobSurvey) && o.Networks:
			suffix = "-networks" + suffix
		case grant.Optional:
			continue
		}
		id := rolePrefix + strings.TrimSuffix(suffix, "-")
		at := slices.IndexFunc(roles, func(r role) bool { return r.id == id })
		if at < 0 {
			at, roles = len(roles), append(roles, role{id: id, path: grant.Path})
		}
		roles[at].privileges = sortedSet(slices.Concat(roles[at].privileges, grant.Privileges))
	}
	return roles
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// without returns the items that are not among others.
func without(items, others []string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(others, item) })
}
