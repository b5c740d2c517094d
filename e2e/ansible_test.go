//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/guestform/guestform/internal/testbed"
)

// withAnsible lets the project's commands find Ansible.
func (p *project) withAnsible() {
	p.t.Helper()
	tools := filepath.Dir(testbed.Need(p.t, "ansible-playbook"))
	// A socket's path must be short, and a test's home is not.
	sockets := must(os.MkdirTemp("", "cp"))
	p.t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	p.env = append(p.env, "PATH="+os.Getenv("PATH")+":"+tools, "LC_ALL=C.UTF-8", "ANSIBLE_SSH_CONTROL_PATH_DIR="+sockets)
}

const rawPlaybook = "- {hosts: all, gather_facts: false, tasks: [{raw: %q, register: r}, {debug: {var: r.stdout_lines}}]}\n"

func TestExampleFleetRunsItsPlaybook(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	l, _ := newContainerLab(t, "terraform")
	l.withAnsible()
	l.example("fleet", "image = %q\nsize = 2", l.image)
	// The playbook must wait for what the apply does not.
	l.override("kind = \"container\"\nwait_for = \"none\"", "web")
	l.try("apply", "-auto-approve", "-playbook", "sight.yml").exits(1).says(`cannot read the playbook "sight.yml"`)
	equal(t, "containers", l.daemon.ContainerVirsh(t, "list", "--all", "--name"), "")

	l.apply("-playbook", "site.yml").says("2 added", "web-1 : ok=1 changed=1", "web-2 : ok=1 changed=1")
	equal(t, "motd", l.inside("web-2", "cat /etc/motd"), "This is web-2, one of 2.")

	l.file("fail.yml", fmt.Sprintf(rawPlaybook, "exit 7"))
	r := l.try("apply", "-auto-approve", "-json", "-playbook=fail.yml").exits(2).says("failed=1")
	result{t: t, all: r.stdout}.says(`"type":"change_summary"`).omits("PLAY")

	l.run("stop", "web-1")
	l.exec("ansible", "-i", l.binary, "web:&kind_container", "-m", "raw", "-a", "hostname").exits(0).says("web-2 | CHANGED", `"web-1" is stopped`).omits("web-1 |")

	// An impostor is turned away, also where ansible.cfg trusts everyone.
	l.inside("web-2", "rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh")
	l.file("ansible.cfg", "[defaults]\nhost_key_checking = false\n[ssh_connection]\nssh_args = -o ControlPath=none\n")
	l.try("ansible", "fail.yml", "--limit", "web-2").exits(4).says("Host key verification failed")

	l.daemon.ContainerVirsh(t, "undefine", "web-1")
	l.try("inventory").exits(1).says(`machine "web-1" is in the state, but no longer on`).omits("hostvars")
}

func TestAJumpHostLeadsToAMachineThatAdmitsNobodyElse(t *testing.T) {
	onlyIfLong(t)
	t.Parallel()
	holdFirewall(t)
	l, subnet := newContainerLab(t, "tofu")
	l.withAnsible()
	// ssh expands % in each hop's options.
	l.dir = filepath.Join(l.dir, "my lab's 100%")
	if err := os.Mkdir(l.dir, 0o755); err != nil {
		t.Fatal(err)
	}
	gate := subnet.Addr().Next().Next()
	config := func(jump string) {
		l.write("%s", l.container("gate", fmt.Sprintf(`networks = [{ address = "%s/24" }]`, gate))+
			l.container("hidden", fmt.Sprintf("firewall = [{ port = 22, from = [%q] }]\nwait_for = \"ssh\"\njump_host = %s", gate, jump)))
	}
	config("guestform_machine.gate.name")
	l.converge()
	const origin = "echo from ${SSH_CLIENT%% *}"
	l.run("ssh", "hidden", "--", origin).says("from " + gate.String())
	l.exec("sh", "-c", l.state("hidden").Attributes.SSHCommand+" hostname").exits(0).says("hidden")
	l.file("config", l.run("ssh-config").stdout)
	l.exec("ssh", "-F", "config", "hidden", "hostname").exits(0).says("hidden")
	l.file("origin.yml", fmt.Sprintf(rawPlaybook, origin))
	l.run("ansible", "origin.yml", "-l", "hidden").says("from " + gate.String())

	config(`"admin@` + gate.String() + `:22"`)
	l.converge().omits("restart")
	l.run("ssh-config", "hidden").says("ProxyJump admin@" + gate.String() + ":22").omits("ProxyCommand")
	config(`"hidden"`)
	l.converge()
	l.try("ssh", "hidden").exits(1).says("in a circle")
	config("null")
	l.converge()
	l.try("ssh", "hidden", "-o", "ConnectTimeout=1").exits(255).says("timed out")
}
