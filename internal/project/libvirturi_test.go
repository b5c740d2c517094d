package project_test

import (
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/project"
)

func TestLibvirtURLReadsTheProvidersOwnForms(t *testing.T) {
	t.Setenv("KEYS", "/keys")
	const old, current = project.Libvirt08, project.Libvirt09
	for _, c := range []struct {
		dialect       project.Dialect
		uri, url, err string
	}{
		{old, " qemu:///system\n", "qemu:///system", ""},
		{old, "", "", "LIBVIRT_DEFAULT_URI"},
		{current, "", "qemu:///system", ""},
		{old, "qemu://kvm/system", "qemu+tls://kvm/system", ""},
		{current, "qemu://me@kvm/system", "qemu+ssh://me@kvm/system", ""},
		{old, "qemu://system", "", "a slash is missing"},
		{old, "qemu+tcp://root@kvm:1/system", "qemu+tcp://kvm:1/system", ""},
		{old, "qemu+tls://kvm/system?no_verify=true&pkipath=$KEYS", "qemu+tls://kvm/system?no_verify=1&pkipath=/keys", ""},
		{old, "qemu+ssh://me@kvm/system?keyfile=${KEYS}/my%20key&sshauth=privkey&knownhosts=/kh", "qemu+ssh://me@kvm/system?keyfile=/keys/my%20key&known_hosts=/kh", ""},
		{old, "qemu+ssh://kvm/system?no_verify&knownhosts=/kh&keyfile=", "qemu+ssh://kvm/system?known_hosts_verify=ignore", ""},
		{old, "qemu+ssh://kvm/system?no_verify=1&known_hosts_verify=ignore", "qemu+ssh://kvm/system?known_hosts_verify=ignore", ""},
		{old, "qemu+ssh://kvm/system?no_verify=0", "qemu+ssh://kvm/system", ""},
		{current, "qemu+sshcmd://me@kvm:2?proxy=netcat&sshauth=agent,password", "qemu+ssh://me@kvm:2/system?proxy=netcat", ""},
		{old, "qemu+ssh://me:secret@kvm/system?sshauth=ssh-password", "", "sshauth=ssh-password is not supported"},
		{current, "qemu+ssh://me:secret@kvm/system", "", "a password cannot be part of it"},
		{old, "qemu+ssh://me:secret%@kvm/system", "", "malformed"},
		{old, "qemu+unix:///x?name=qemu:///system&socket=/s", "qemu+unix:///system?socket=/s", ""},
		{old, "qemu:///system?name=xen:///", "", "name cannot be"},
		{old, "qemu:///session", "", "reach the system daemon"},
		{old, "qemu:///session?socket=/s", "qemu+unix:///session?socket=/s", ""},
		{current, "qemu:///session", "qemu:///session", ""},
		{current, "lxc:///system", "", "not for lxc"},
		{old, "qemu+ssh://kvm/system?keyfle=/k", "", `unknown parameter "keyfle"`},
	} {
		got, err := c.dialect.LibvirtURL(c.uri)
		if got != c.url || (err == nil) != (c.err == "") || err != nil && (!strings.Contains(err.Error(), c.err) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%s, %q: got %q, %v; want %q, %q", c.dialect, c.uri, got, err, c.url, c.err)
		}
	}
}
