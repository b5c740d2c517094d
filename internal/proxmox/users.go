package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// Permission gives a user a role on a path.
type Permission struct {
	Path, Role string
	Propagate  bool
}

// Permissions returns those of a user's that the login can see.
func (d *Driver) Permissions(ctx context.Context, user string) (held []Permission, _ error) {
	entries, err := api.Get[[]api.Object](ctx, d.api, "/access/acl", nil)
	if err != nil {
		return nil, fmt.Errorf("cannot list the permissions: %w", err)
	}
	for _, e := range entries {
		if e["type"] == "user" && e["ugid"] == user {
			held = append(held, Permission{e["path"], e["roleid"], e.Bool("propagate")})
		}
	}
	return held, nil
}

// ChangePermissions grants first and revokes after, so that a user who changes their
// own is never without those that stay.
func (d *Driver) ChangePermissions(ctx context.Context, user string, from, to []Permission) error {
	write := func(p Permission, revoke bool) error {
		params := api.Params{"path": p.Path, "roles": p.Role, "users": user, "propagate": api.Flag(p.Propagate), "delete": api.Flag(revoke)}
		if err := d.api.Repeat(ctx, func() error { return d.api.Do(ctx, http.MethodPut, "/access/acl", params) }); err != nil {
			return fmt.Errorf("cannot change its role %s on %s: %w", p.Role, p.Path, err)
		}
		return nil
	}
	for _, p := range to {
		if slices.Contains(from, p) {
			continue
		} else if err := write(p, false); err != nil {
			return err
		}
	}
	for _, p := range from {
		if slices.ContainsFunc(to, func(kept Permission) bool { return kept.Path == p.Path && kept.Role == p.Role }) {
			continue
		} else if err := write(p, true); err != nil {
			return err
		}
	}
	return nil
}

// SetPassword changes a user's password. own is the login's, which Proxmox asks of all but root.
func (d *Driver) SetPassword(ctx context.Context, user, password, own string) error {
	params := api.Params{"userid": user, "password": password}
	if own != "" && !d.isRoot() {
		params["confirmation-password"] = own
	}
	if err := d.api.Repeat(ctx, func() error { return d.api.Do(ctx, http.MethodPut, "/access/password", params) }); err != nil {
		return fmt.Errorf("cannot change its password: %w", err)
	}
	return nil
}
