package cloudinit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var userNamePattern = regexp.MustCompile(`^[a-z_][a-z0-9_.-]{0,31}$`)

// CheckUser reports whether every supported distribution can create an
// account of this name and let it log in.
func CheckUser(name string) error {
	if !userNamePattern.MatchString(name) {
		return fmt.Errorf("user name %q is not valid: use up to 32 lower-case letters, digits and _ . -, starting with a letter", name)
	}
	switch name {
	case "default":
		return fmt.Errorf("user name %q stands for the image's own user in cloud-init: give that user's real name, such as debian or ubuntu", name)
	case "adm", "backup", "bin", "daemon", "ftp", "games", "halt", "irc", "list", "lp", "mail", "man", "news", "nobody",
		"operator", "proxy", "shutdown", "sshd", "sync", "sys", "uucp", "www-data":
		return fmt.Errorf("user name %q belongs to a system account that cannot log in: choose another", name)
	}
	return nil
}

// accountEntry is our entry in the users list. It names no shell, because
// Alpine has no bash, and no doas rule, because cloud-init 22.4 rejects the
// key; guest/account.sh adds both where they apply.
func accountEntry(name string, keys []string) *yaml.Node {
	entry := mapping(field{"name", str(name)})
	if name != "root" {
		set(entry, "sudo", str("ALL=(ALL) NOPASSWD:ALL"))
	}
	switch name {
	case "admin", "docker", "lxd", "staff", "users":
		// Some images have a group of this name, and useradd refuses to make it again.
		set(entry, "groups", strList(name))
		set(entry, "primary_group", str(name))
	}
	if len(keys) > 0 {
		set(entry, "ssh_authorized_keys", strList(keys...))
	}
	return entry
}

// userList returns the value of "users" as a list, from any of the forms that
// cloud-init takes: a list, names separated by commas, or a mapping by name.
func userList(users *yaml.Node) []*yaml.Node {
	if shapeOf(users) == shapeText {
		return strList(splitNames(users.Value)...).Content
	}
	entries := slices.Clone(items(users))
	for name, value := range pairs(users) {
		if enabled, _ := truth(value); enabled {
			entries = append(entries, name)
		} else if value.Kind == yaml.MappingNode {
			entries = append(entries, merge(mapping(field{"name", name}), value))
		}
	}
	return entries
}

func splitNames(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

// authorizedKeysOf returns a users entry's keys as a list, from any of the
// forms and spellings that cloud-init takes.
func authorizedKeysOf(entry *yaml.Node) *yaml.Node {
	keys := get(entry, "ssh_authorized_keys")
	if keys == nil {
		keys = get(entry, "ssh-authorized-keys")
	}
	if shapeOf(keys) == shapeText {
		return list(keys)
	}
	all := slices.Clone(items(keys))
	for _, key := range pairs(keys) {
		all = append(all, key)
	}
	return list(all...)
}

// currentForm rewrites a users entry so that it can be merged key by key.
func currentForm(entry *yaml.Node) *yaml.Node {
	out := mapping()
	for key, value := range pairs(entry) {
		name := strings.ReplaceAll(key.Value, "-", "_")
		if name == "ssh_authorized_keys" {
			if value = authorizedKeysOf(entry); len(value.Content) == 0 {
				continue
			}
		}
		set(out, name, value)
	}
	return out
}

// ownEntry returns what config itself says about the named account, under
// "users" or "user". Where it says a thing twice, the first counts.
func ownEntry(config *yaml.Node, name string) *yaml.Node {
	own := mapping()
	for _, entry := range append(userList(get(config, "users")), get(config, "user")) {
		if getText(entry, "name") == name {
			own = merge(own, currentForm(entry))
		}
	}
	return own
}

// withAccount returns the users list of config with our entry merged into the
// one of the same name, or added last so that the others keep their uids.
func withAccount(config, ours *yaml.Node) *yaml.Node {
	name := getText(ours, "name")
	own := ownEntry(config, name)
	account := merge(own, ours)
	if get(own, "sudo") != nil {
		set(account, "sudo", get(own, "sudo")) // null withholds sudo
	}
	// Top-level keys are meant for whoever logs in.
	if keys := get(config, "ssh_authorized_keys"); len(items(keys)) > 0 {
		account = merge(account, mapping(field{"ssh_authorized_keys", keys}))
	}

	users := userList(get(config, "users"))
	isOurs := func(entry *yaml.Node) bool { return entry.Value == name || getText(entry, "name") == name }
	at := slices.IndexFunc(users, isOurs)
	if at < 0 {
		at = len(users)
	}
	return list(slices.Insert(slices.DeleteFunc(users, isOurs), at, account)...)
}
