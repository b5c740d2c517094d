package sim

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

const rootUser = "root@pam"

type aclEntry struct {
	path, subject, role string
	propagate           bool
}

// privileges maps each privilege held to whether it propagates.
type privileges map[string]bool

func builtinRoles(version int) map[string][]string {
	const (
		storage = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit "
		sdn     = "SDN.Allocate SDN.Audit SDN.Use "
		system  = "Sys.Audit Sys.Console Sys.Syslog "
		users   = "Group.Allocate Realm.AllocateUser User.Modify "
		pools   = "Pool.Allocate Pool.Audit "
		mapping = "Mapping.Audit Mapping.Use "
	)
	vmUser := "VM.Audit VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt " +
		byVersion(version, "", "VM.GuestAgent.Audit VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite ")
	vmAdmin := vmUser + "VM.Allocate VM.Clone VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network " +
		"VM.Config.Options VM.Migrate VM.Snapshot VM.Snapshot.Rollback " + byVersion(version, "VM.Monitor ", "VM.GuestAgent.Unrestricted VM.Replicate ")
	admin := storage + sdn + system + users + pools + mapping + vmAdmin
	roles := map[string][]string{}
	for name, list := range map[string]string{
		"Administrator": admin + "Mapping.Modify Permissions.Modify Realm.Allocate Sys.AccessNetwork Sys.Incoming Sys.Modify Sys.PowerMgmt",
		"PVEAuditor":    "Datastore.Audit Mapping.Audit Pool.Audit SDN.Audit Sys.Audit VM.Audit " + byVersion(version, "", "VM.GuestAgent.Audit"),
		"NoAccess":      "", "PVEAdmin": admin, "PVESysAdmin": system, "PVEUserAdmin": users,
		"PVEDatastoreAdmin": storage, "PVEDatastoreUser": "Datastore.AllocateSpace Datastore.Audit",
		"PVEMappingAdmin": mapping + "Mapping.Modify", "PVEMappingUser": mapping,
		"PVEPoolAdmin": pools, "PVEPoolUser": "Pool.Audit", "PVESDNAdmin": sdn, "PVESDNUser": "SDN.Audit SDN.Use",
		"PVEVMAdmin": vmAdmin, "PVEVMUser": vmUser, "PVETemplateUser": "VM.Audit VM.Clone",
	} {
		roles[name] = slices.Sorted(strings.FieldsSeq(list))
	}
	return roles
}

func isBuiltinRole(name string) bool {
	return name == "Administrator" || name == "NoAccess" || strings.HasPrefix(name, "PVE")
}

// rolesOn returns the roles of the deepest ACL entries that reach path.
func (c *Cluster) rolesOn(subject, path string) map[string]bool {
	roles, depth := map[string]bool{}, 0
	for _, e := range c.acl {
		above := e.propagate && (e.path == "/" || strings.HasPrefix(path, e.path+"/"))
		if e.subject != subject || e.path != path && !above || len(e.path) < depth {
			continue
		}
		if len(e.path) > depth {
			roles, depth = map[string]bool{}, len(e.path)
		}
		roles[e.role] = e.propagate
	}
	return roles
}

// granted returns what ACL entries give to subject itself, through pools too.
func (c *Cluster) granted(subject, path string) privileges {
	roles := c.rolesOn(subject, path)
	if subject == rootUser {
		roles = map[string]bool{"Administrator": true}
	}
	for name, p := range c.pools {
		if slices.Contains(c.poolPaths(name, p), path) {
			for role := range c.rolesOn(subject, "/pool/"+name) {
				if _, direct := roles[role]; !direct {
					roles[role] = false
				}
			}
		}
	}
	held := privileges{}
	if _, barred := roles["NoAccess"]; barred {
		return held
	}
	for role, propagate := range roles {
		for _, name := range c.roles[role] {
			held[name] = held[name] || propagate
		}
	}
	return held
}

// held returns the privileges of a user or token. A separated token has only
// what both it and its user were granted.
func (c *Cluster) held(who, path string) privileges {
	userID, tokenID, isToken := strings.Cut(who, "!")
	u := c.users[userID]
	if u == nil || isToken && u.tokens[tokenID] == nil {
		return privileges{}
	}
	held := c.granted(userID, path)
	if isToken && u.tokens[tokenID].separated {
		own := c.granted(who, path)
		maps.DeleteFunc(held, func(name string, _ bool) bool { _, ok := own[name]; return !ok })
		for name := range held {
			held[name] = held[name] && own[name]
		}
	}
	return held
}

// can reports whether the caller has one of the privileges on path.
func (r *call) can(path string, names ...string) bool {
	held := r.held(r.who, path)
	return slices.ContainsFunc(names, func(name string) bool { _, ok := held[name]; return ok })
}

func (r *call) require(path string, names ...string) error {
	if r.can(path, names...) {
		return nil
	}
	return forbidden(path + ", " + strings.Join(names, "|"))
}

func guestPath(id int) string { return "/vms/" + strconv.Itoa(id) }

// requireOnGuest also accepts the privileges on the pool that a create names.
func (r *call) requireOnGuest(names ...string) error {
	if r.has("pool") && r.can("/pool/"+r.p["pool"], names...) {
		return nil
	}
	return r.require(guestPath(r.vmid()), names...)
}

// mayAllocate checks the right to make a guest with this id.
func (r *call) mayAllocate(id int) error {
	if r.has("pool") && r.pools[r.p["pool"]] == nil {
		return forbidden("pool '" + r.p["pool"] + "' does not exist")
	}
	if r.can(guestPath(id), "VM.Allocate") || r.has("pool") && r.can("/pool/"+r.p["pool"], "VM.Allocate") {
		return nil
	}
	return forbidden("")
}

// mayUseBridge goes by the staged vnets.
func (r *call) mayUseBridge(nic map[string]string) error {
	if nic["bridge"] == "" {
		return nil
	}
	path := r.sdn.staged.bridgePath(nic["bridge"])
	if nic["tag"] != "" {
		path += "/" + nic["tag"]
	}
	return r.require(path, "SDN.Use")
}

// isRoot is true only for a login as root: no token counts, not even root's.
func (r *call) isRoot() bool { return r.who == rootUser }

func (r *call) checkSkipLock() error {
	if r.on("skiplock") && !r.isRoot() {
		return badParam("skiplock", "Only root may use this option.")
	}
	return nil
}
