package sim

import (
	"slices"
	"strings"

	"github.com/google/uuid"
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
		// Of the empty ones, only email outlasts the reading of user.cfg.
		if value != "" {
			o[key] = value
		}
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
	for _, key := range []string{"comment", "email", "firstname", "lastname", "keys"} {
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
