package setup

import (
	"context"
	"fmt"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// need is the privileges that someone must hold on a path.
type need struct {
	path       string
	privileges []string
}

// readerNeeds is what it takes to observe. Without it, lists come back short
// and with no error.
func readerNeeds([]role) []need {
	return []need{
		{"/access", []string{"Sys.Audit"}},
		{"/access/groups", []string{"Sys.Audit"}},
		{"/storage", []string{"Datastore.Audit"}},
	}
}

// adminNeeds is what it takes to observe and then to make every step.
func adminNeeds(roles []role) []need {
	needs := []need{
		{"/access", []string{"Sys.Audit", "Sys.Modify"}},
		{"/access/groups", []string{"User.Modify"}},
		{"/access/realm/pve", []string{"Realm.AllocateUser"}},
		{"/storage", []string{"Datastore.Allocate", "Datastore.Audit"}},
	}
	for _, r := range roles {
		needs = append(needs, need{r.path, []string{"Permissions.Modify"}})
	}
	return needs
}

// lacking lists, a line for each path, what holder lacks of needs.
func lacking(ctx context.Context, client *api.Client, holder string, needs []need) (string, error) {
	var paths []string
	wanted := map[string][]string{}
	for _, n := range needs {
		if wanted[n.path] == nil {
			paths = append(paths, n.path)
		}
		wanted[n.path] = sortedSet(append(wanted[n.path], n.privileges...))
	}
	var lines strings.Builder
	for _, path := range paths {
		params := api.Params{"path": path}
		if holder != client.Identity() {
			params["userid"] = holder
		}
		held, err := api.Get[map[string]api.Object](ctx, client, "/access/permissions", params)
		if err != nil {
			return "", fmt.Errorf("cannot read the privileges of %s: %w", holder, err)
		}
		var missing []string
		for _, privilege := range wanted[path] {
			// The value says only whether the privilege propagates.
			if _, found := held[path][privilege]; !found {
				missing = append(missing, privilege)
			}
		}
		if missing != nil {
			fmt.Fprintf(&lines, "\n  %s on %s", strings.Join(missing, ", "), path)
		}
	}
	return lines.String(), nil
}

func checkLogin(ctx context.Context, client *api.Client, needs []need) error {
	missing, err := lacking(ctx, client, client.Identity(), needs)
	if missing == "" {
		return err
	}
	fix := "Log in as root@pam, or as a user with the role Administrator on /"
	if client.UsesToken() {
		fix = "Use a token that has the role Administrator on /, or a password with -login=root@pam"
	}
	return fmt.Errorf("nothing was changed, because %s lacks:%s\n%s", client.Identity(), missing, fix)
}

// checkGranted asks the server whether roles have taken effect for holder.
func checkGranted(ctx context.Context, client *api.Client, holder string, roles []role) error {
	var needs []need
	for _, r := range roles {
		needs = append(needs, need{r.path, r.privileges})
	}
	missing, err := lacking(ctx, client, holder, needs)
	if missing == "" {
		return err
	}
	return fmt.Errorf("%s has its roles and still lacks:%s\nRemove its NoAccess entries under Datacenter > Permissions, then run setup again", holder, missing)
}
