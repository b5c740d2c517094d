package bpg

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/pveguest"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
)

func blankUnlessSet(key string) column { return textColumn(key, dialect.String().Default("")) }

func poolType() itemType {
	text, number := dialect.String().Output(), dialect.Int().Output()
	return itemType{
		names: []string{longPrefix + "pool"}, kind: proxmox.PoolItem, idArgs: []string{"pool_id"},
		columns: map[string]column{"comment": blankUnlessSet("comment")},
		others: dialect.Fields{
			"members": dialect.Blocks(dialect.Fields{"id": text, "type": text, "node_name": text, "datastore_id": text, "vm_id": number}).Output(),
		},
		read: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData, keys api.Object) error {
			var members []any
			for _, m := range keys.Objects("members") {
				members = append(members, map[string]any{"id": m["id"], "type": m["type"], "node_name": m["node"], "datastore_id": m["storage"], "vm_id": int(m.Int("vmid"))})
			}
			return d.Set("members", members)
		},
	}
}

func roleType() itemType {
	return itemType{
		names: []string{longPrefix + "role"}, kind: proxmox.RoleItem, idArgs: []string{"role_id"},
		columns: map[string]column{"privileges": setColumn("privs", dialect.Set(dialect.String()).Required())},
	}
}

func userType() itemType {
	const never = "1970-01-01T00:00:00Z"
	password := textColumn("password", dialect.String().Sensitive())
	password.once = true
	return itemType{
		names: []string{longPrefix + "user"}, kind: proxmox.UserItem, idArgs: []string{"user_id"},
		columns: map[string]column{
			"comment": blankUnlessSet("comment"), "email": blankUnlessSet("email"), "keys": blankUnlessSet("keys"),
			"first_name": blankUnlessSet("firstname"), "last_name": blankUnlessSet("lastname"), "password": password,
			"enabled":         flagColumn("enable", dialect.Bool().Default(true), true),
			"expiration_date": dateColumn("expire", dialect.String().Default(never), never),
			"groups":          setColumn("groups", dialect.Set(dialect.String())),
		},
		others: dialect.Fields{
			"acl": dialect.BlockSet(dialect.Fields{"path": dialect.String().Required(), "role_id": dialect.String().Required(), "propagate": dialect.Bool().Default(false)}),
		},
		write: writeUser, read: readPermissions,
	}
}

// permissionsIn spells paths as Proxmox lists them.
func permissionsIn(v dialect.Values) (list []proxmox.Permission) {
	for _, acl := range v.Blocks("acl") {
		list = append(list, proxmox.Permission{Path: "/" + strings.Trim(acl.Text("path"), "/"), Role: acl.Text("role_id"), Propagate: acl.Bool("propagate")})
	}
	return list
}

func writeUser(ctx context.Context, c *dialect.Call, d *schema.ResourceData, _ api.Object) error {
	before, after := dialect.FromTree(c.Change.Prior), dialect.FromTree(c.Change.Planned)
	if password := after.Text("password"); c.Change.Prior != nil && password != "" && password != before.Text("password") {
		if err := pveguest.Driver(c).SetPassword(ctx, d.Id(), password, c.Settings.Text("password")); err != nil {
			return err
		}
	}
	return pveguest.Driver(c).ChangePermissions(ctx, d.Id(), permissionsIn(before), permissionsIn(after))
}

// readPermissions leaves alone those of a user who is given none here.
func readPermissions(ctx context.Context, c *dialect.Call, d *schema.ResourceData, _ api.Object) error {
	v := dialect.Of(d)
	if !v.Has("acl") {
		return nil
	}
	held, err := pveguest.Driver(c).Permissions(ctx, d.Id())
	if err != nil {
		return err
	}
	var blocks []any
	for _, p := range held {
		if i := slices.IndexFunc(permissionsIn(v), func(given proxmox.Permission) bool { return given.Path == p.Path && given.Role == p.Role }); i >= 0 {
			p.Path = v.Blocks("acl")[i].Text("path")
		}
		blocks = append(blocks, map[string]any{"path": p.Path, "role_id": p.Role, "propagate": p.Propagate})
	}
	return d.Set("acl", blocks)
}

func tokenType() itemType {
	return itemType{
		names: bothNames("user_token"), kind: proxmox.TokenItem, framework: true, idArgs: []string{"user_id", "token_name"},
		columns: map[string]column{
			"comment":               textColumn("comment", dialect.String()),
			"expiration_date":       dateColumn("expire", dialect.String(), ""),
			"privileges_separation": flagColumn("privsep", dialect.Bool().Default(true), true),
		},
		others: dialect.Fields{"value": dialect.String().Output().Sensitive()},
		write: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData, reply api.Object) error {
			if reply == nil {
				return nil
			}
			return d.Set("value", reply["full-tokenid"]+"="+reply["value"])
		},
	}
}

var haResourceID = regexp.MustCompile(`^(vm|ct):[1-9]\d{2,8}$`)

func haType() itemType {
	tries, kind := dialect.Int().Between(0, 10), textColumn("type", dialect.String().Computed().OneOf("vm", "ct"))
	kind.once = true
	return itemType{
		names: bothNames("haresource"), kind: proxmox.HAItem, framework: true, idArgs: []string{"resource_id"},
		columns: map[string]column{
			"comment": textColumn("comment", dialect.String()), "group": textColumn("group", dialect.String()), "type": kind,
			"max_relocate": numberColumn("max_relocate", tries), "max_restart": numberColumn("max_restart", tries),
			"failback": flagColumn("failback", dialect.Bool(), false),
			"state":    textColumn("state", dialect.String().Default("started").OneOf("started", "enabled", "stopped", "disabled", "ignored")),
		},
		others: dialect.Fields{"resource_id": dialect.String().Required().ForceNew().Check(func(text string) error {
			if !haResourceID.MatchString(text) {
				return fmt.Errorf(`%q does not name a guest: write "vm:100" or "ct:100"`, text)
			}
			return nil
		})},
		check: func(config dialect.Tree) error {
			id, given := config.Get("resource_id").Text(), config.Get("type").Text()
			if id != "" && given != "" && !strings.HasPrefix(id, given+":") {
				return machine.Argf("type", "type is %q, and resource_id %q says otherwise: remove type", given, id)
			}
			return nil
		},
		read: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData, keys api.Object) error {
			kind, _, _ := strings.Cut(d.Id(), ":")
			if keys["state"] == "" {
				return errors.Join(d.Set("type", kind), d.Set("state", "started"))
			}
			return d.Set("type", kind)
		},
	}
}
