package sim

import (
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

func (r *call) listRoles() (reply, error) {
	var list []object
	for _, name := range sortedKeys(r.roles) {
		list = append(list, object{"roleid": name, "privs": strings.Join(r.roles[name], ","), "special": bit(isBuiltinRole(name))})
	}
	return list, nil
}

func (r *call) readRole() (reply, error) {
	names, ok := r.roles[r.args["roleid"]]
	if !ok {
		return nil, die("role '%s' does not exist", r.args["roleid"])
	}
	o := object{}
	for _, name := range names {
		o[name] = 1
	}
	return o, nil
}

func (r *call) createRole() (reply, error) {
	name := r.p["roleid"]
	if strings.HasPrefix(strings.ToUpper(name), "PVE") {
		return nil, badParam("roleid", "cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
	}
	if _, taken := r.roles[name]; taken {
		return nil, die("create role failed: role '%s' already exists", name)
	}
	return nil, r.setRole("create role", name, nil)
}

func (r *call) updateRole() (reply, error) {
	name := r.args["roleid"]
	if err := r.checkOwnRole("update role", name); err != nil {
		return nil, err
	}
	var kept []string
	if r.on("append") {
		kept = r.roles[name]
	}
	return nil, r.setRole("update role", name, kept)
}

func (r *call) checkOwnRole(action, name string) error {
	if _, ok := r.roles[name]; !ok {
		return die("%s failed: role '%s' does not exist", action, name)
	}
	if isBuiltinRole(name) {
		return die("auto-generated role '%s' cannot be modified", name)
	}
	return nil
}

func (r *call) setRole(action, name string, kept []string) error {
	names := slices.Concat(kept, param.List(r.p["privs"]))
	for _, one := range names {
		if !slices.Contains(r.roles["Administrator"], one) {
			return badParam("privs", "invalid format - invalid privilege '%s'\n", one)
		}
	}
	if err := r.editUsers(action); err != nil {
		return err
	}
	slices.Sort(names)
	r.roles[name] = slices.Compact(names)
	return nil
}

func (r *call) deleteRole() (reply, error) {
	name := r.args["roleid"]
	if err := r.checkOwnRole("delete role", name); err != nil {
		return nil, err
	}
	delete(r.roles, name)
	r.dropACL(func(e aclEntry) bool { return e.role == name })
	return nil, nil
}

func (r *call) listACL() (reply, error) {
	list := []object{}
	for _, e := range r.acl {
		if !r.can("/access", "Sys.Audit") && !r.can(e.path, "Permissions.Modify") {
			continue
		}
		kind := "user"
		if strings.Contains(e.subject, "!") {
			kind = "token"
		}
		list = append(list, object{"path": e.path, "ugid": e.subject, "roleid": e.role, "type": kind, "propagate": bit(e.propagate)})
	}
	return list, nil
}

var aclPath = regexp.MustCompile(`^/(|access(/(groups|realm)(/[\w.-]+)?)?|(nodes|storage)(/[\w.-]+)?|pool(/[\w.-]+){0,3}|` +
	`sdn(/[\w.-]+){0,4}|mapping(/[\w.-]+){0,2}|vms(/[1-9]\d{2,})?)$`)

func cleanPath(path string) string { return "/" + strings.Trim(path, "/") }

func (r *call) updateACL() (reply, error) {
	path := cleanPath(r.p["path"])
	subjects := param.List(r.p["users"] + "," + r.p["tokens"])
	switch {
	case r.p["groups"] != "":
		return nil, die("ACL update failed: group '%s' does not exist", r.p["groups"])
	case len(subjects) == 0:
		return nil, badParam("users", "either 'users', 'groups' or 'tokens' is required.")
	case !aclPath.MatchString(path):
		return nil, badParam("path", "invalid ACL path '%s'", r.p["path"])
	}
	if err := r.editUsers("ACL update"); err != nil {
		return nil, err
	}
	acl := slices.Clone(r.acl)
	for _, role := range param.List(r.p["roles"]) {
		if _, ok := r.roles[role]; !ok {
			return nil, die("ACL update failed: role '%s' does not exist", role)
		}
		for _, subject := range subjects {
			userID, tokenID, isToken := strings.Cut(subject, "!")
			if u := r.users[userID]; u == nil {
				return nil, die("ACL update failed: user '%s' does not exist", userID)
			} else if isToken && u.tokens[tokenID] == nil {
				return nil, die("ACL update failed: no such token '%s' for user '%s'", tokenID, userID)
			}
			acl = slices.DeleteFunc(acl, func(e aclEntry) bool { return e.path == path && e.subject == subject && e.role == role })
			if !r.on("delete") {
				acl = append(acl, aclEntry{path: path, subject: subject, role: role, propagate: r.p["propagate"] != "0"})
			}
		}
	}
	r.acl = acl
	return nil, nil
}

func (r *call) readPermissions() (reply, error) {
	who := r.who
	if other := r.p["userid"]; other != "" && other != who {
		if err := r.require("/access", "Sys.Audit"); err != nil && !strings.HasPrefix(other, who+"!") {
			return nil, err
		}
		who = other
	}
	paths := []string{r.p["path"]}
	if !r.has("path") {
		paths = []string{"/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"}
		for _, e := range r.acl {
			paths = append(paths, e.path)
		}
		for name, p := range r.pools {
			paths = append(paths, r.poolPaths(name, p)...)
		}
	}
	all := object{}
	for _, path := range paths {
		o := object{}
		for name, propagates := range r.held(who, cleanPath(path)) {
			o[name] = bit(propagates)
		}
		if len(o) > 0 || r.has("path") {
			all[path] = o
		}
	}
	return all, nil
}
