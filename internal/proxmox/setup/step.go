package setup

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// comment marks the user and the token as setup's own.
const comment = "Made by guestform proxmox setup"

// step is one change, as a request and as the command that does the same on a node.
type step struct {
	// job follows "cannot" in an error, and done reports success.
	job, done    string
	method, path string
	params       api.Params
	command      []string
}

func (s step) run(ctx context.Context, client *api.Client) error {
	if err := client.Do(ctx, s.method, s.path, s.params); err != nil {
		return fmt.Errorf("cannot %s: %w", s.job, err)
	}
	return nil
}

func addUser(user string) step {
	return step{
		job: "make the user " + user, done: fmt.Sprintf("Made the user %s.", user),
		method: http.MethodPost, path: "/access/users", params: api.Params{"userid": user, "comment": comment},
		command: []string{"pveum", "user", "add", user, "--comment", comment},
	}
}

func addRole(r role) step {
	privileges := strings.Join(r.privileges, ",")
	return step{
		job: "make the role " + r.id, done: fmt.Sprintf("Made the role %s.", r.id),
		method: http.MethodPost, path: "/access/roles", params: api.Params{"roleid": r.id, "privs": privileges},
		command: []string{"pveum", "role", "add", r.id, "--privs", privileges},
	}
}

func updateRole(r role, held []string) step {
	var changes []string
	if added := without(r.privileges, held); len(added) > 0 {
		changes = append(changes, "added "+strings.Join(added, ", "))
	}
	if removed := without(held, r.privileges); len(removed) > 0 {
		changes = append(changes, "removed "+strings.Join(removed, ", "))
	}
	privileges := strings.Join(r.privileges, ",")
	return step{
		job: "update the role " + r.id, done: fmt.Sprintf("Updated the role %s: %s.", r.id, strings.Join(changes, "; ")),
		method: http.MethodPut, path: api.Path("access", "roles", r.id), params: api.Params{"privs": privileges},
		command: []string{"pveum", "role", "modify", r.id, "--privs", privileges},
	}
}

func grantRole(r role, user string) step {
	what, propagate := fmt.Sprintf("%s the role %s on %s", user, r.id, r.path), api.Flag(r.propagates())
	return step{
		job: "give " + what, done: "Gave " + what + ".",
		method: http.MethodPut, path: "/access/acl", params: api.Params{"path": r.path, "roles": r.id, "users": user, "propagate": propagate},
		command: []string{"pveum", "acl", "modify", r.path, "--users", user, "--roles", r.id, "--propagate", propagate},
	}
}

func allowImport(storage api.Object) step {
	id := storage["storage"]
	// The list replaces the old one, and "none" cannot stand beside another type.
	content := strings.Join(sortedSet(append(without(storage.List("content"), []string{"none"}), importContent)), ",")
	s := step{
		job: "allow imports on the storage " + id, done: fmt.Sprintf("Added the content type import to the storage %s.", id),
		method: http.MethodPut, path: api.Path("storage", id), params: api.Params{"content": content},
		command: []string{"pvesm", "set", id, "--content", content},
	}
	if digest := storage["digest"]; digest != "" {
		s.params["digest"] = digest
	}
	return s
}

func tokenPath(o Options) string { return api.Path("access", "users", o.User, "token", o.TokenName) }

// addToken makes a token with all of the user's privileges: the user has no
// password and no other purpose, so there is nothing to separate it from.
func addToken(o Options) step {
	return step{
		job: "make the token " + o.TokenID(), done: fmt.Sprintf("Made the token %s, and checked its privileges.", o.TokenID()),
		method: http.MethodPost, path: tokenPath(o), params: api.Params{"privsep": api.Flag(false), "comment": comment},
		command: []string{"pveum", "user", "token", "add", o.User, o.TokenName, "--privsep", "0", "--comment", comment},
	}
}

func removeToken(o Options) step {
	return step{
		job: "delete the token " + o.TokenID(), done: fmt.Sprintf("Deleted the old token %s.", o.TokenID()),
		method: http.MethodDelete, path: tokenPath(o),
		command: []string{"pveum", "user", "token", "remove", o.User, o.TokenName},
	}
}
