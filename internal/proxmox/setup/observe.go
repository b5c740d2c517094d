package setup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// cluster is what exists of the things that setup makes.
type cluster struct {
	now time.Time
	// user and token are nil if they do not exist.
	user, token api.Object
	// roles holds the privileges of each role, and acl the user's own entries.
	roles    map[string][]string
	acl      []api.Object
	storages []api.Object
}

func observe(ctx context.Context, client *api.Client, o Options) (cluster, error) {
	seen := cluster{now: time.Now(), roles: map[string][]string{}}
	var err error
	seen.user, err = api.Get[api.Object](ctx, client, api.Path("access", "users", o.User), nil)
	if err != nil && !api.Says(err, "no such user") {
		return seen, fmt.Errorf("cannot read the user %s: %w", o.User, err)
	}
	// Unlike the token's own path, the user's is open to an auditor.
	var tokens map[string]api.Object
	if err := json.Unmarshal([]byte(cmp.Or(seen.user["tokens"], "{}")), &tokens); err != nil {
		return seen, fmt.Errorf("cannot read the tokens of %s: %w", o.User, err)
	}
	seen.token = tokens[o.TokenName]

	roles, err := api.Get[[]api.Object](ctx, client, "/access/roles", nil)
	if err != nil {
		return seen, fmt.Errorf("cannot list the roles: %w", err)
	}
	for _, r := range roles {
		seen.roles[r["roleid"]] = sortedSet(r.List("privs"))
	}

	acl, err := api.Get[[]api.Object](ctx, client, "/access/acl", nil)
	if err != nil {
		return seen, fmt.Errorf("cannot list the permissions: %w", err)
	}
	for _, entry := range acl {
		if entry["type"] == "user" && entry["ugid"] == o.User {
			seen.acl = append(seen.acl, entry)
		}
	}

	if seen.storages, err = api.Get[[]api.Object](ctx, client, "/storage", nil); err != nil {
		return seen, fmt.Errorf("cannot list the storages: %w", err)
	}
	return seen, nil
}

// expired reports whether a user or a token is past its date.
func (c cluster) expired(account api.Object) bool {
	expire := account.Int("expire")
	return expire != 0 && expire < c.now.Unix()
}
