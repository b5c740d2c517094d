package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/proxmox/api"
)

// ItemKind is a sort of entry in the cluster's configuration.
type ItemKind string

// The kinds of item. A token's id is "user!name", and an HA resource's "vm:100".
const (
	PoolItem  ItemKind = "pool"
	RoleItem  ItemKind = "role"
	UserItem  ItemKind = "user"
	TokenItem ItemKind = "token"
	HAItem    ItemKind = "HA resource"
)

// Item is an entry of plain keys and values in the cluster's configuration.
type Item struct {
	Kind ItemKind
	ID   string
}

func (i Item) String() string { return fmt.Sprintf("%s %q", i.Kind, i.ID) }

// route is where the API has an item.
type route struct {
	// path and params lead to it. A new one goes to collection, with its id under idKey.
	path, collection, idKey string
	params                  api.Params
}

func (i Item) route() route {
	in := func(collection, idKey string) route {
		return route{collection + api.Path(i.ID), collection, idKey, nil}
	}
	switch i.Kind {
	case RoleItem:
		return in("/access/roles", "roleid")
	case UserItem:
		return in("/access/users", "userid")
	case HAItem:
		return in(haResources, "sid")
	case TokenItem:
		user, name, _ := strings.Cut(i.ID, "!")
		path := api.Path("access", "users", user, "token", name)
		return route{path: path, collection: path}
	}
	if strings.Contains(i.ID, "/") {
		// Only this form takes a nested pool, and only the other is in releases before 8.1.
		return route{"/pools", "/pools", "poolid", api.Params{"poolid": i.ID}}
	}
	return in("/pools", "poolid")
}

func (r route) with(keys api.Params) api.Params {
	params := api.Params{}
	maps.Copy(params, r.params)
	maps.Copy(params, keys)
	return params
}

func isAbsent(err error) bool {
	return api.Is(err, api.Missing) || api.Says(err, "no such user") || api.Says(err, "no such token")
}

// ReadItem returns an item's keys. Those of a role are "privs", as it is written.
func (d *Driver) ReadItem(ctx context.Context, i Item) (keys api.Object, err error) {
	if r := i.route(); r.params == nil {
		keys, err = api.Get[api.Object](ctx, d.api, r.path, nil)
	} else if list, failure := api.Get[[]api.Object](ctx, d.api, r.path, r.params); len(list) > 0 {
		keys = list[0]
	} else if err = failure; err == nil {
		err = machine.ErrNotFound
	}
	switch {
	case isAbsent(err):
		return nil, fmt.Errorf("%s: %w", i, machine.ErrNotFound)
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", i, err)
	case i.Kind == RoleItem:
		return api.Object{"privs": strings.Join(slices.Sorted(maps.Keys(keys)), ",")}, nil
	}
	return keys, nil
}

// CreateItem makes an item with those of keys that are not empty, and returns the
// reply, which for a token has its secret. It never takes over one that exists.
func (d *Driver) CreateItem(ctx context.Context, i Item, keys api.Params) (reply api.Object, err error) {
	r := i.route()
	params := r.with(keys)
	maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	if r.idKey != "" {
		params[r.idKey] = i.ID
	}
	doubt := false
	err = d.api.Repeat(ctx, func() error {
		_, err := d.ReadItem(ctx, i)
		switch {
		case err == nil && !doubt:
			return fmt.Errorf("%s exists already. Give this one another name, or manage that one with: guestform import ADDRESS '%s'", i, i.ID)
		case err == nil && i.Kind != TokenItem:
			return nil
		case err == nil:
			// Its secret was in the reply that got lost.
			if err := d.DeleteItem(ctx, i); err != nil {
				return err
			}
		}
		// A login may be allowed to make what it cannot read, so other errors wait for this.
		reply, err = api.Call[api.Object](ctx, d.api, http.MethodPost, r.collection, params)
		doubt = doubt || api.IsUncertain(err)
		return err
	})
	return reply, err
}

// UpdateItem sets keys, of which an empty one is cleared.
func (d *Driver) UpdateItem(ctx context.Context, i Item, keys api.Params) error {
	if len(keys) == 0 {
		return nil
	}
	r := i.route()
	params := r.with(keys)
	if i.Kind == HAItem {
		cleared := slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(key string) bool { return keys[key] != "" })
		params["delete"] = strings.Join(cleared, ",")
		maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	}
	return d.api.Repeat(ctx, func() error { return d.api.Do(ctx, http.MethodPut, r.path, params) })
}

// DeleteItem removes an item, if it is there. An HA resource's guest stays as it is.
func (d *Driver) DeleteItem(ctx context.Context, i Item) error {
	r := i.route()
	return d.api.Repeat(ctx, func() error {
		err := d.api.Do(ctx, http.MethodDelete, r.path, r.params)
		if _, absent := d.ReadItem(ctx, i); errors.Is(absent, machine.ErrNotFound) {
			return nil
		} else if err == nil && absent == nil {
			err = fmt.Errorf("the cluster took the request, and still has %s", i)
		}
		return err
	})
}

// PoolMember is a guest or a storage in a pool.
type PoolMember struct {
	Pool, Storage string
	VMID          int
}

// InPool reports whether m is in its pool. A pool that is gone gives machine.ErrNotFound.
func (d *Driver) InPool(ctx context.Context, m PoolMember) (bool, error) {
	pool, err := d.ReadItem(ctx, Item{PoolItem, m.Pool})
	return slices.ContainsFunc(pool.Objects("members"), func(member api.Object) bool {
		return member["storage"] == m.Storage && int(member.Int("vmid")) == m.VMID
	}), err
}

// SetInPool puts m in its pool, from whichever other it is in, or takes it out.
func (d *Driver) SetInPool(ctx context.Context, m PoolMember, in bool) error {
	params, r := api.Params{"storage": m.Storage}, Item{PoolItem, m.Pool}.route()
	if m.Storage == "" {
		params = api.Params{"vms": fmt.Sprint(m.VMID)}
	}
	params[map[bool]string{true: "allow-move", false: "delete"}[in]] = "1"
	return d.api.Repeat(ctx, func() error {
		if is, err := d.InPool(ctx, m); err != nil || is == in {
			return err
		}
		return d.api.Do(ctx, http.MethodPut, r.path, r.with(params))
	})
}
