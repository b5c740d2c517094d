package setup

import (
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// changes is what a cluster lacks, apart from the token.
type changes struct {
	// access makes the user, the roles and the permissions.
	access []step
	// storages are to get the import content type.
	storages []api.Object
}

func plan(seen cluster, roles []role, o Options) (changes, error) {
	if err := checkAccount(seen, o); err != nil {
		return changes{}, err
	}
	storages, err := storagesToChange(seen.storages, o.Storages)
	if err != nil {
		return changes{}, err
	}
	var steps []step
	if seen.user == nil {
		steps = append(steps, addUser(o.User))
	}
	for _, r := range roles {
		if held, found := seen.roles[r.id]; !found {
			steps = append(steps, addRole(r))
		} else if !slices.Equal(held, r.privileges) {
			steps = append(steps, updateRole(r, held))
		}
		if !slices.ContainsFunc(seen.acl, func(entry api.Object) bool {
			return entry["path"] == r.path && entry["roleid"] == r.id && entry.Bool("propagate") == r.propagates()
		}) {
			steps = append(steps, grantRole(r, o.User))
		}
	}
	return changes{access: steps, storages: storages}, nil
}

// checkAccount refuses an existing user or token that setup should not build on.
func checkAccount(seen cluster, o Options) error {
	if seen.user == nil {
		return nil
	}
	groups := strings.Trim(seen.user["groups"], "[]")
	hasOtherRights := groups != "" || slices.ContainsFunc(seen.acl, func(entry api.Object) bool {
		return !strings.HasPrefix(entry["roleid"], rolePrefix)
	})
	switch {
	case hasOtherRights && seen.user["comment"] != comment:
		// The token would get those rights, and our entries would hide inherited ones.
		return fmt.Errorf("the user %s exists and has rights for some other purpose: name a new one with -user", o.User)
	case seen.user["enable"] != "" && !seen.user.Bool("enable"):
		return fmt.Errorf("the user %s is disabled: run `pveum user modify %[1]s --enable 1` on a node, or name another with -user", o.User)
	case seen.expired(seen.user):
		return fmt.Errorf("the user %s has expired: run `pveum user modify %[1]s --expire 0` on a node, or name another with -user", o.User)
	case seen.expired(seen.token) && !o.Rotate:
		return fmt.Errorf("the token %s has expired: add -rotate to replace it", o.TokenID())
	case seen.token.Bool("privsep") && !o.Rotate:
		return fmt.Errorf("the token %s is privilege-separated, so it would not get the user's roles: add -rotate to replace it, or name another with -token-name", o.TokenID())
	}
	return nil
}
