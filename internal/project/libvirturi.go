package project

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/libvirt/dial"
)

// LibvirtURL turns the uri of a libvirt dialect's provider block into guestform's URL for
// the same daemon. The provider has transports and parameters that libvirt does not.
func (d Dialect) LibvirtURL(uri string) (string, error) {
	if uri = strings.TrimSpace(uri); uri == "" && d == Libvirt08 {
		return "", errors.New(`the libvirt provider has no uri: set it in the provider block, as in uri = "qemu:///system", or set LIBVIRT_DEFAULT_URI`)
	}
	u, err := url.Parse(cmp.Or(uri, "qemu:///system"))
	if err != nil {
		// The error would repeat the URI, which may hold a password.
		return "", errors.New("the libvirt provider's uri is malformed: write it like qemu:///system or qemu+ssh://user@host/system")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err == nil {
		err = d.respell(u, query)
	}
	if u.RawQuery = ""; err != nil {
		return "", fmt.Errorf("libvirt URI %q: %w", u.Redacted(), err)
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	target, err := dial.Parse(u.String())
	if err != nil {
		return "", err
	}
	return target.String(), nil
}

func (d Dialect) respell(u *url.URL, query url.Values) error {
	driver, transport, _ := strings.Cut(u.Scheme, "+")
	if driver != "qemu" && driver != "" {
		return fmt.Errorf("guestform serves this provider for QEMU alone, not for %s. Add -upstream to use the real provider", driver)
	}
	switch {
	case transport == "sshcmd":
		transport, u.Host, u.Path = "ssh", cmp.Or(u.Host, "localhost"), "/"+cmp.Or(strings.Trim(u.Path, "/"), "system")
	case transport == "" && u.Host != "" && u.Path != "":
		transport = map[Dialect]string{Libvirt08: "tls", Libvirt09: "ssh"}[d]
	}
	if transport != "" {
		u.Scheme = "qemu+" + transport
	}
	maps.DeleteFunc(query, func(name string, values []string) bool { return name != "no_verify" && values[0] == "" })
	if name := query.Get("name"); name != "" {
		if name != "qemu:///system" && name != "qemu:///session" {
			return fmt.Errorf("name cannot be %q. Use qemu:///system or qemu:///session", name)
		}
		u.Path = strings.TrimPrefix(name, "qemu://")
		query.Del("name")
	}
	for _, name := range []string{"keyfile", "knownhosts", "known_hosts", "pkipath"} {
		if query.Has(name) {
			query.Set(name, os.ExpandEnv(query.Get(name)))
		}
	}
	if query.Has("no_verify") && query.Get("no_verify") != "0" {
		query.Set("no_verify", "1")
	}
	switch transport {
	case "ssh":
		if err := respellSSH(query); err != nil {
			return err
		}
	case "tcp", "tls":
		u.User = nil // neither has a login
	}
	if d == Libvirt08 && u.Path == "/session" && !query.Has("socket") && transport != "tcp" && transport != "tls" {
		return errors.New("without a socket, releases 0.6.9 to 0.8 reach the system daemon by this URI, and not yours. " +
			"If your guests are there, write /system; for your own daemon, add ?socket=/run/user/UID/libvirt/libvirt-sock")
	}
	return nil
}

func respellSSH(query url.Values) error {
	if query.Has("knownhosts") {
		query["known_hosts"] = query["knownhosts"]
		query.Del("knownhosts")
	}
	if query.Get("no_verify") == "1" || query.Get("known_hosts_verify") == "ignore" {
		query.Set("known_hosts_verify", "ignore")
		query.Del("known_hosts")
	}
	query.Del("no_verify")
	if !query.Has("sshauth") {
		return nil
	}
	// ssh tries the agent and the key files by itself.
	if methods := strings.Split(query.Get("sshauth"), ","); !slices.Contains(methods, "agent") && !slices.Contains(methods, "privkey") {
		return fmt.Errorf("sshauth=%s is not supported, since ssh is never allowed to prompt. Use privkey or agent, with an SSH key", query.Get("sshauth"))
	}
	query.Del("sshauth")
	return nil
}
