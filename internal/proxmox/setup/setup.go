// Package setup prepares a Proxmox VE cluster for guestform: a user with the
// least privileges that the driver needs, its token, and a storage for images.
//
// It observes the cluster, computes the missing steps, and either makes them as
// requests or spells them as shell commands.
package setup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// The names that setup gives unless it is told others.
const (
	DefaultUser      = "guestform@pve"
	DefaultTokenName = "guestform"
)

// Options say what to set up.
type Options struct {
	// User is the account to make, in the realm pve, and TokenName its token.
	User, TokenName string
	// Rotate replaces the token if there is one.
	Rotate bool
	// Storages are to hold images. With none, setup sees to it that one can.
	Storages []string
	// HA, PrivilegedContainers and Networks add the grants that reach beyond guests.
	HA, PrivilegedContainers, Networks bool
}

var (
	userForm = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,59}@pve$`)
	idForm   = regexp.MustCompile(`^[A-Za-z][\w.-]+$`)
)

// Check reports a name that cannot be used.
func (o Options) Check() error {
	if !userForm.MatchString(o.User) {
		return fmt.Errorf("cannot make a user called %q: give a name of letters, digits, dots and dashes in the realm pve, such as %s", o.User, DefaultUser)
	}
	if !idForm.MatchString(o.TokenName) {
		return fmt.Errorf("cannot make a token called %q: give two or more letters, digits, dots and dashes, starting with a letter", o.TokenName)
	}
	for _, storage := range o.Storages {
		if !idForm.MatchString(storage) {
			return fmt.Errorf("%q cannot be a storage: give an id from Datacenter > Storage, such as %s", storage, usualStorage)
		}
	}
	return nil
}

// TokenID returns the token's full name, which is no secret.
func (o Options) TokenID() string { return o.User + "!" + o.TokenName }

// Result is the outcome of Run.
type Result struct {
	Version api.Version
	// Token is the new token with its secret, or empty if the old one was kept.
	Token string
}

// Run sets up the cluster that admin logs in to, and tells report of each change.
// A token that it returns has logged in and shown its privileges.
func Run(ctx context.Context, admin api.Config, o Options, report func(change string)) (Result, error) {
	client, version, err := connect(ctx, admin, o, adminNeeds)
	if err != nil {
		return Result{}, err
	}
	defer client.Close()
	roles := rolesFor(version.Major, o)

	seen, err := converge(ctx, client, roles, o, report)
	if err != nil {
		return Result{}, err
	}

	// The user's privileges come first: no working token is given up for a useless one.
	kept, holder := seen.token != nil && !o.Rotate, o.User
	if kept {
		holder = o.TokenID()
	}
	if err := checkGranted(ctx, client, holder, roles); err != nil {
		return Result{}, err
	}
	result := Result{Version: version}
	if !kept {
		result.Token, err = issueToken(ctx, client, admin, roles, o, seen.token != nil, report)
	}
	return result, err
}

// converge makes every change but the token's, and returns what it saw before them.
func converge(ctx context.Context, client *api.Client, roles []role, o Options, report func(string)) (seen cluster, err error) {
	var todo changes
	// A request with an unknown outcome starts this over, with a new look.
	err = client.Repeat(ctx, func() (err error) {
		if seen, err = observe(ctx, client, o); err != nil {
			return err
		}
		if todo, err = plan(seen, roles, o); err != nil {
			return err
		}
		for _, s := range todo.access {
			// What exists by now came from a request that ended late, or from another run.
			if err := s.run(ctx, client); err != nil && !api.Is(err, api.Exists) {
				return err
			}
			report(s.done)
		}
		return nil
	})
	for i := 0; i < len(todo.storages) && err == nil; i++ {
		err = addImport(ctx, client, todo.storages[i]["storage"], report)
	}
	return seen, err
}

// connect logs in, and refuses a release that is too old or a login that lacks
// what needs returns.
func connect(ctx context.Context, cfg api.Config, o Options, needs func([]role) []need) (*api.Client, api.Version, error) {
	if err := o.Check(); err != nil {
		return nil, api.Version{}, err
	}
	client, err := api.New(cfg)
	if err != nil {
		return nil, api.Version{}, err
	}
	version, err := client.Version(ctx)
	if err == nil {
		err = checkVersion(version)
	}
	if err == nil {
		err = checkLogin(ctx, client, needs(rolesFor(version.Major, o)))
	}
	if err != nil {
		client.Close()
		return nil, version, err
	}
	return client, version, nil
}

func checkVersion(v api.Version) error {
	if !v.AtLeast(8, 4) {
		return fmt.Errorf("guestform needs Proxmox VE 8.4 or later, since %s cannot import disk images through its API: upgrade the nodes", v)
	}
	return nil
}

// Reach reports a cluster that cannot be reached or whose certificate is not
// trusted, so that nobody types a password in vain. It uses no login of cfg's.
func Reach(ctx context.Context, cfg api.Config) error {
	// The list of realms is public, so the server does not look at this token.
	cfg.Token, cfg.User, cfg.Password = "nobody@pve!none=none", "", ""
	client, err := api.New(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	err = client.Do(ctx, http.MethodGet, "/access/domains", nil)
	if answer := new(api.Error); errors.As(err, &answer) && answer.Status != 0 {
		return nil
	}
	return err
}
