package sim

import (
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

func (t *router) addAccess() {
	const (
		userWords  = "comment email firstname lastname keys groups enable:bool expire:int(0,) "
		tokenWords = "comment expire:int(0,) privsep:bool "
		oneUser    = " /access/users/{userid}"
		oneToken   = oneUser + "/token/{tokenid}"
	)
	manage, roles := need("/access/groups", "User.Modify"), need("/access", "Sys.Modify")
	allocate := func(r *call) error {
		_, realm, _ := strings.Cut(r.value("userid"), "@")
		if err := r.require("/access/realm/"+realm, "Realm.AllocateUser"); err != nil {
			return err
		}
		return manage(r)
	}
	own := func(r *call) error {
		if r.who == r.args["userid"] || manage(r) == nil {
			return nil
		}
		return forbidden("")
	}
	t.add("POST /access/ticket", "username! password! realm otp new-format:bool", nil, (*call).login)
	t.add("PUT /access/password", "userid!:pve-userid password!:len(8,64) confirmation-password", (*call).mayChangePassword, (*call).changePassword)
	t.add("GET /access/users", "enabled:bool full:bool", nil, (*call).listUsers)
	t.add("POST /access/users", userWords+"userid!:pve-userid password:len(8,64)", allocate, (*call).createUser)
	t.add("GET"+oneUser, "", need("/access/groups", "User.Modify", "Sys.Audit"), withUser((*call).readUser))
	t.add("PUT"+oneUser, userWords+"append:bool", manage, withUser((*call).updateUser))
	t.add("DELETE"+oneUser, "", allocate, withUser((*call).deleteUser))
	t.add("GET"+oneUser+"/token", "", own, withUser(func(_ *call, u *user) (reply, error) { return u.listTokens(), nil }))
	t.add("POST"+oneToken, tokenWords, own, withUser((*call).createToken))
	t.add("GET"+oneToken, "", own, withToken(func(_ *call, _ *user, k *token) reply { return k.describe() }))
	t.add("PUT"+oneToken, tokenWords, own, withToken((*call).updateToken))
	t.add("DELETE"+oneToken, "", own, withToken((*call).deleteToken))
	t.add("GET /access/roles", "", nil, (*call).listRoles)
	t.add("POST /access/roles", "roleid!:pve-roleid privs", roles, (*call).createRole)
	t.add("GET /access/roles/{roleid}", "", nil, (*call).readRole)
	t.add("PUT /access/roles/{roleid}", "privs append:bool", roles, (*call).updateRole)
	t.add("DELETE /access/roles/{roleid}", "", roles, (*call).deleteRole)
	t.add("GET /access/acl", "", nil, (*call).listACL)
	t.add("PUT /access/acl", "path! roles!:pve-roleid-list users:pve-userid-list tokens:pve-tokenid-list groups propagate:bool delete:bool",
		need("{path}", "Permissions.Modify"), (*call).updateACL)
	t.add("GET /access/permissions", "path userid", nil, (*call).readPermissions)
}

// editUsers fails as a change to the user database does without quorum.
func (r *call) editUsers(action string) error {
	if !r.quorate() {
		return die("%s failed: cfs-lock 'file-user_cfg' error: no quorum!", action)
	}
	return nil
}

func withUser(h func(*call, *user) (reply, error)) handler {
	return func(r *call) (reply, error) {
		u := r.users[r.value("userid")]
		if u == nil {
			return nil, die("no such user ('%s')", r.value("userid"))
		}
		return h(r, u)
	}
}

func withToken(h func(*call, *user, *token) reply) handler {
	return withUser(func(r *call, u *user) (reply, error) {
		k := u.tokens[r.args["tokenid"]]
		if k == nil {
			return nil, die("no such token '%s' for user '%s'", r.args["tokenid"], r.args["userid"])
		}
		return h(r, u, k), nil
	})
}

func (r *call) mayChangePassword() error {
	switch {
	case strings.Contains(r.who, "!"):
		return forbidden("URI '/access/password' not available with API token, need proper ticket.\n")
	case r.who == r.p["userid"]:
		return nil
	}
	return r.require("/access/groups", "User.Modify")
}

func (r *call) changePassword() (reply, error) {
	return withUser(func(r *call, u *user) (reply, error) {
		u.password = r.p["password"]
		return nil, nil
	})(r)
}

func (u *user) describe() object {
	o := object{"enable": bit(!u.disabled), "expire": u.expire, "email": ""}
	for key, value := range u.details {
		o[key] = value
	}
	return o
}

func (r *call) listUsers() (reply, error) {
	list := []object{}
	self, _, _ := strings.Cut(r.who, "!")
	for _, id := range sortedKeys(r.users) {
		u := r.users[id]
		if id != self && !r.can("/access/groups", "User.Modify", "Sys.Audit") || r.has("enabled") && r.on("enabled") == u.disabled {
			continue
		}
		o := u.describe()
		o["userid"], o["realm-type"] = id, id[strings.LastIndex(id, "@")+1:]
		if r.on("full") {
			o["groups"], o["tokens"] = "", u.listTokens()
		}
		list = append(list, o)
	}
	return list, nil
}

func (r *call) createUser() (reply, error) {
	id := r.p["userid"]
	if r.users[id] != nil {
		return nil, die("create user failed: user '%s' already exists", id)
	}
	if realm := id[strings.LastIndex(id, "@")+1:]; realm != "pam" && realm != "pve" {
		return nil, die("create user failed: authentication domain '%s' does not exist", realm)
	}
	u := newUser(r.p["password"])
	if err := r.editUser("create user", u); err != nil {
		return nil, err
	}
	r.users[id] = u
	return nil, nil
}

func (r *call) updateUser(u *user) (reply, error) { return nil, r.editUser("update user", u) }

func (r *call) editUser(action string, u *user) error {
	if err := r.editUsers(action); err != nil {
		return err
	}
	if r.p["groups"] != "" {
		return die("%s failed: no such group '%s'", action, r.p["groups"])
	}
	for _, key := range []string{"comment", "email", "firstname", "lastname"} {
		if r.has(key) {
			u.details[key] = r.p[key]
		}
	}
	u.disabled, u.expire = r.number("enable", bit(!u.disabled)) == 0, r.number("expire", u.expire)
	return nil
}

func (r *call) readUser(u *user) (reply, error) {
	o := u.describe()
	o["groups"], o["tokens"] = []string{}, nil
	if len(u.tokens) > 0 {
		tokens := object{}
		for name, k := range u.tokens {
			tokens[name] = k.describe()
		}
		o["tokens"] = tokens
	}
	return o, nil
}

func (r *call) deleteUser(*user) (reply, error) {
	id := r.args["userid"]
	if id == rootUser {
		return nil, die("delete user failed: cannot delete '%s'", id)
	}
	delete(r.users, id)
	r.dropACL(func(e aclEntry) bool { return e.subject == id || strings.HasPrefix(e.subject, id+"!") })
	return nil, nil
}

func (c *Cluster) dropACL(match func(aclEntry) bool) { c.acl = slices.DeleteFunc(c.acl, match) }

func (k *token) describe() object {
	o := object{"expire": k.expire, "privsep": bit(k.separated)}
	if k.comment != "" {
		o["comment"] = k.comment
	}
	return o
}

func (u *user) listTokens() []object {
	list := []object{}
	for _, name := range sortedKeys(u.tokens) {
		o := u.tokens[name].describe()
		o["tokenid"] = name
		list = append(list, o)
	}
	return list
}

func (r *call) createToken(u *user) (reply, error) {
	name := r.args["tokenid"]
	if u.tokens[name] != nil {
		return nil, badParam("tokenid", "Token already exists.")
	}
	if err := r.editUsers("generating token"); err != nil {
		return nil, err
	}
	k := &token{secret: uuid.NewString(), separated: true}
	u.tokens[name] = k
	info := r.updateToken(u, k).(object)
	if !r.has("expire") {
		delete(info, "expire")
	}
	return object{"full-tokenid": r.args["userid"] + "!" + name, "value": k.secret, "info": info}, nil
}

// updateToken echoes what was sent as text, as Proxmox does.
func (r *call) updateToken(_ *user, k *token) reply {
	k.separated, k.expire = r.number("privsep", bit(k.separated)) == 1, r.number("expire", k.expire)
	if r.has("comment") {
		k.comment = r.p["comment"]
	}
	o := k.describe()
	for name, value := range r.p {
		o[name] = value
	}
	return o
}

func (r *call) deleteToken(u *user, _ *token) reply {
	delete(u.tokens, r.args["tokenid"])
	r.dropACL(func(e aclEntry) bool { return e.subject == r.args["userid"]+"!"+r.args["tokenid"] })
	return nil
}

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
