//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// newContainerLab returns a lab whose image is a container's root, and the subnet of its default network.
func newContainerLab(t *testing.T, engine string) (*lab, netip.Prefix) {
	t.Helper()
	l := newLab(t, engine, testbed.WithContainers())
	l.image = testbed.ContainerImage(t)
	return l, l.daemon.AddDefaultNetwork(t)
}

// container returns a container resource, named as its label.
func (l *lab) container(name, body string) string {
	return fmt.Sprintf("resource \"guestform_machine\" %q {\n  name = %[1]q\n  kind = \"container\"\n  image = %q\n%s\n}\n", name, l.image, body)
}

// runAs moves the project to the home of a user who is not root.
func (l *lab) runAs(user *testbed.User) {
	l.t.Helper()
	l.dir, l.command, l.binary = filepath.Join(user.Home, "project"), user.Command, user.Install(l.t, l.binary)
	l.env = append(append(l.env, user.Env...), "GUESTFORM_ENGINE="+user.Install(l.t, l.engine))
	l.image = user.Install(l.t, l.image)
	if err := os.Mkdir(l.dir, 0o755); err != nil {
		l.t.Fatal(err)
	}
	user.Own(l.t, l.dir)
}

// Real systems, made by a user whose only right is the libvirt group.
func TestContainersBootWithAndWithoutCloudInit(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l, subnet := newContainerLab(t, "tofu")
	l.runAs(testbed.Member(t))
	static := subnet.Addr().Next().Next().Next()
	config := func(command, body string) {
		l.file("user-data.yaml", "#cloud-config\nusers:\n  - name: extra\nbootcmd:\n  - touch /run/own-bootcmd\nruncmd:\n  - "+command+"\n")
		l.write("%s", l.container("plain", "")+l.container("cloud", `user = "ops"
user_data = file("user-data.yaml")
dns = ["10.9.9.9"]
networks = [{ address = "`+static.String()+`/24" }]
`+body))
	}
	config("echo first >> /var/tmp/ran", "")
	l.converge().omits("could not be confirmed", "with warnings", "is privileged", "emulation")
	before, plain := l.state("cloud").Attributes, l.state("plain").Attributes
	if address, err := netip.ParseAddr(plain.Address); err != nil || !subnet.Contains(address) {
		t.Fatalf("the address by DHCP is %v (%v), want one in %s", address, err, subnet)
	}
	const key = "sudo cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub; "
	equal(t, "inside plain", l.inside("plain", key+"hostname; whoami; xargs </proc/self/uid_map; free -m | awk '/Mem/ { print $2 }'; ls /run/cloud-init/result.json; stat -c %a /usr/bin/sudo"),
		plain.HostKey+"\nplain\nroot\n0 1900000000 65536\n1024\n4755")
	equal(t, "inside cloud", l.inside("cloud", key+"hostname; whoami; sudo whoami; cat /var/tmp/ran; id -un extra; ls /run/own-bootcmd; hostname -I | xargs; grep -h ^nameserver /run/systemd/resolve/resolv.conf"),
		before.HostKey+"\ncloud\nops\nroot\nfirst\nextra\n/run/own-bootcmd\n"+static.String()+"\nnameserver 10.9.9.9")
	const identity = "cat /etc/machine-id; grep -E 'name=systemd|^0::/.' /proc/1/cgroup"
	for line := range strings.Lines(l.inside("plain", identity)) {
		if strings.Contains(l.inside("cloud", identity), line) {
			t.Errorf("both containers have %q", line)
		}
	}
	l.run("logs", "cloud").says("Cloud-init v.").omits("guestform<")
	l.run("logs", "plain").says("ssh.service").omits("Cloud-init")

	t.Log("power by name")
	l.inside("plain", "echo kept > note")
	l.run("stop", "plain").omits("cut the power")
	l.run("ls", "-json").says(`"state": "stopped"`, `"kind": "container"`)
	l.try("ssh", "plain").exits(1).says("guestform start plain")
	l.run("start", "plain")
	equal(t, "inside", l.inside("plain", "cat note; hostname -I"), "kept\n"+plain.Address)

	t.Log("changed user-data is kept from the guest, until it is to run")
	const failing = "echo second >> /var/tmp/ran; echo the database is missing; exit 3"
	config(failing, "")
	l.converge().says("will not run").omits("will restart")
	config(failing, `on_cloud_init_change = "rerun"`)
	l.refuses("exists, but is not ready", "Its set-up failed", "scripts", "The console's last lines", "the database is missing").says("will restart").omits("by force")
	equal(t, "inside", l.inside("cloud", "cat /var/tmp/ran"), "first\nsecond")
	after := l.state("cloud").Attributes
	equal(t, "identity", after.ID+after.HostKey+after.Networks[0].MAC, before.ID+before.HostKey+before.Networks[0].MAC)

	l.destroy()
	l.hasContainers()
}

func TestContainersOnARemoteHostWithVerbatimData(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l, _ := newContainerLab(t, "terraform")
	l.env = append(l.env, "GUESTFORM_URL="+testbed.StartSSHD(t, l.daemon).URI)
	l.write("%s", l.container("far", "privileged = true")+l.container("bare", `cloud_init_defaults = false
user_data = "#!/bin/sh\necho it\\'s as written\n"
network_config = "version: 2\nethernets: {eth0: {dhcp4: true}}\n"`))
	l.converge().omits("could not be confirmed")
	equal(t, "inside", l.inside("far", "hostname; xargs </proc/self/uid_map"), "far\n0 0 4294967295")
	l.run("logs", "bare").says("it's as written")

	t.Log("a reboot from inside")
	l.inside("far", "touch /run/old; systemd-run --on-active=1 reboot")
	eventually(t, "the reboot", "new", func() string {
		return strings.TrimSpace(l.try("ssh", "far", "--", "test -e /run/old || echo new").stdout)
	})
	l.planIsEmpty()
	l.destroy()
	l.hasContainers()
}
