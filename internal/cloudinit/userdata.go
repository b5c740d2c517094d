package cloudinit

import (
	"cmp"
	"net/textproto"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// userInput is Inputs, checked and parsed.
type userInput struct {
	user, vendor []part
	keys         []string
}

func parseUserInput(in Inputs) (userInput, error) {
	if in.User != "" {
		if err := CheckUser(in.User); err != nil {
			return userInput{}, err
		}
	}
	keys, err := NormalizeKeys(in.SSHKeys)
	user, vendor := parseDocument(in.UserData), parseDocument(in.VendorData)
	return userInput{user: user.parts, vendor: vendor.parts, keys: keys},
		cmp.Or(err, firstError("user_data", user.problems), firstError("vendor_data", vendor.problems))
}

// activeVendor returns the vendor's parts, unless user-data turns them off.
func (u userInput) activeVendor() []part {
	disables := func(p part) bool { return isFalse(get(get(p.config, "vendor_data"), "enabled")) }
	if slices.ContainsFunc(u.user, disables) {
		return nil
	}
	return u.vendor
}

func (u userInput) active() []part { return slices.Concat(u.activeVendor(), u.user) }

// vendorSettings returns the vendor's parts that our user-data could mask.
func (u userInput) vendorSettings() []part {
	return slices.DeleteFunc(slices.Clone(u.activeVendor()), func(p part) bool { return p.config == nil && !p.isLateConfig() })
}

func (s Seed) userAndVendorData() (user, vendor string, err error) {
	if in := s.Inputs; in.Verbatim {
		if len(in.UserData) > MaxDocumentSize {
			return "", "", firstError("user_data", []Problem{tooLarge()})
		}
		if len(in.VendorData) > MaxDocumentSize {
			return "", "", firstError("vendor_data", []Problem{tooLarge()})
		}
		return in.UserData, in.VendorData, nil
	}

	data, err := parseUserInput(s.Inputs)
	if err != nil {
		return "", "", err
	}
	var parts []part
	userConfig, userIsPlain := soleConfig(data.user)
	vendorConfig, vendorIsPlain := soleConfig(data.vendorSettings())
	if userIsPlain && vendorIsPlain {
		parts = []part{{contentType: typeConfig, config: s.mergedConfig(data, userConfig, vendorConfig)}}
	} else {
		parts = s.surround(data)
	}
	if user, err = encodeParts(parts); err != nil {
		return "", "", err
	}
	if s.VendorScript != "" {
		// A checkout may have given it CRLF.
		script, _ := tidy(s.VendorScript)
		data.vendor = append(data.vendor, part{contentType: typeScript, body: script})
	}
	vendor, err = encodeParts(data.vendor)
	return user, vendor, err
}

// soleConfig returns the settings in parts, if that is all they hold.
func soleConfig(parts []part) (*yaml.Node, bool) {
	switch {
	case len(parts) == 0:
		return mapping(), true
	case len(parts) == 1 && parts[0].config != nil:
		return parts[0].config, true
	}
	return nil, false
}

// settings returns what we add, the account and the boot script aside.
func (s Seed) settings(data userInput) *yaml.Node {
	ours := mapping(
		// Lets sudo resolve the hostname, and keeps the rest of /etc/hosts.
		field{"manage_etc_hosts", str("localhost")},
		field{"updates", mapping(field{"network", mapping(field{"when", strList("boot")})})},
	)
	if s.pinsHostKey(data) {
		set(ours, "ssh_keys", mapping(field{"ed25519_private", str(s.HostKey.Private)}, field{"ed25519_public", str(s.HostKey.Public)}))
	} else if !slices.ContainsFunc(data.active(), func(p part) bool { return strings.Contains(p.body, "ssh_genkeytypes") }) {
		set(ours, "ssh_genkeytypes", strList("ed25519"))
	}
	if s.Inputs.User == "root" {
		set(ours, "disable_root", boolean(false))
	}
	if s.Inputs.User == "" && len(data.keys) > 0 {
		set(ours, "ssh_authorized_keys", strList(data.keys...))
	}
	if len(s.DNS) > 0 && s.generatesNetwork() {
		// Alpine takes no name servers from a network config. The other
		// distributions do, and do not run the module that reads these keys.
		set(ours, "manage_resolv_conf", boolean(true))
		set(ours, "resolv_conf", mapping(field{"nameservers", addressList(s.DNS)}))
	}
	return ours
}

// mergedConfig returns one cloud-config with the user's settings and ours.
func (s Seed) mergedConfig(data userInput, user, vendor *yaml.Node) *yaml.Node {
	ours := s.settings(data)

	// A key of ours in user-data would mask the vendor's, so that one moves up.
	lifted := mapping()
	for key, value := range pairs(vendor) {
		if get(ours, key.Value) != nil || slices.Contains([]string{"bootcmd", "users", "user", "ssh_authorized_keys"}, key.Value) {
			set(lifted, key.Value, value)
		}
	}
	config := merge(override(user, lifted), ours)

	account := accountSetup{name: s.Inputs.User}
	if account.name != "" {
		account.yieldTo(ownEntry(config, account.name))
		if get(config, "users") == nil && len(data.active()) > 0 {
			// The user's data was written for an image that has its default user.
			set(config, "users", strList("default"))
		}
		set(config, "users", withAccount(config, accountEntry(account.name, data.keys)))
	}
	// Ours runs first: a command of the user's may exit, and the last one's status counts.
	set(config, "bootcmd", list(slices.Concat([]*yaml.Node{str(bootScript(account))}, items(get(config, "bootcmd")))...))
	return config
}

var (
	plainShellPattern = regexp.MustCompile(`\bshell: *["']?/bin/a?sh\b`)
	withheldPattern   = regexp.MustCompile(`\bsudo: *(?:null|false|False|~)|\bdoas:`)
)

// surround puts the user's parts between parts of ours, for data that only
// the guest can merge. By default a later part replaces an earlier part's
// keys, so whatever user-data may override comes first.
func (s Seed) surround(data userInput) []part {
	account := accountSetup{name: s.Inputs.User}
	theirs := slices.Concat(data.vendorSettings(), data.user)
	listsUsers := false
	for i, p := range theirs {
		if p.isInclude() || p.isLateConfig() || p.config != nil {
			// Of two entries for one user cloud-init keeps the first one's keys only.
			account.keys = data.keys
		}
		if p.isLateConfig() {
			account.keepShell = account.keepShell || plainShellPattern.MatchString(p.body)
			account.keepPrivileges = account.keepPrivileges || withheldPattern.MatchString(p.body)
		}
		account.yieldTo(ownEntry(p.config, account.name))
		if users := get(p.config, "users"); users != nil {
			// cloud-init can append to a list only.
			theirs[i].config = override(mapping(field{"users", list(userList(users)...)}), p.config)
			listsUsers = true
		}
	}

	parts := []part{{contentType: typeBoothook, header: named("guestform-boot"), body: "#cloud-boothook\n#!/bin/sh\n" + bootScript(account)}}
	ours := s.settings(data)
	if account.name != "" {
		set(ours, "users", list(accountEntry(account.name, data.keys)))
		if !listsUsers {
			parts = append(parts, part{contentType: typeConfig, header: named("guestform-first"), config: mapping(field{"users", strList("default")})})
		}
	}
	last := part{contentType: typeConfig, header: named("guestform-last"), config: ours}
	last.header.Set("Merge-Type", "dict(no_replace,recurse_list)+list(append)+str()")
	return slices.Concat(parts, theirs, []part{last})
}

func named(filename string) textproto.MIMEHeader {
	return textproto.MIMEHeader{"Content-Disposition": {attachment(filename)}}
}
