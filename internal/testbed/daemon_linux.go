package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/uuid"
)

const (
	systemSocket = "/run/libvirt/libvirt-sock"
	systemPath   = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// sharedCapabilities holds what the first daemon learnt about QEMU, which takes seconds.
	sharedCapabilities = sandboxDir + "/capabilities"
)

// A Daemon is a private system libvirtd. It has its own /etc/libvirt, /run/libvirt,
// /var/lib/libvirt, logs and cache, and shares other paths and the network with the test.
type Daemon struct {
	URI    string // qemu+unix:///system?socket=...
	TLSURI string // set by WithTLS
	PKIDir string // set by WithTLS: holds cacert.pem, clientcert.pem and clientkey.pem
	TCPURI string // set by WithTCP
	// ContainerURI is the same daemon's LXC driver. It needs WithContainers.
	ContainerURI string

	slot  slot
	virsh string
	init  *server
}

// An Option changes how Start sets a daemon up.
type Option func(*options)

type options struct{ tls, tcp, polkit, containers, noFilters bool }

// WithTLS makes the daemon listen at TLSURI, with a certificate authority of its own.
func WithTLS() Option { return func(o *options) { o.tls = true } }

// WithTCP makes the daemon listen at TCPURI, without authentication.
func WithTCP() Option { return func(o *options) { o.tcp = true } }

// WithPolkit leaves access to a real polkit, which admits root and the libvirt group. Polkit can
// only judge the processes that it sees: those of Command and of StartSSHD.
func WithPolkit() Option { return func(o *options) { o.polkit = true } }

// Start runs a daemon with no pool and no network. It is stopped, with its guests, when the test
// ends. Any number may run at once.
func Start(t testing.TB, opts ...Option) *Daemon {
	t.Helper()
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	d := &Daemon{slot: newSlot(t), virsh: Need(t, "virsh")}
	d.URI = "qemu+unix:///system?socket=" + d.HostPath(systemSocket)
	d.ContainerURI = "lxc" + strings.TrimPrefix(d.URI, "qemu")
	Need(t, "qemu-system-x86_64")
	d.configure(t, o)

	// The shell is the init of a PID namespace, so killing it ends QEMU and dnsmasq too.
	script, env := d.initScript(t, o), []string{systemPath}
	if o.containers {
		Need(t, "/usr/lib/libvirt/libvirt_lxc")
		script = inOwnCgroups(t, script)
	} else {
		env = append(env, d.withoutLXC(t, o.noFilters)...)
	}
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Env = env
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	start := func() {
		d.init = startServer(t, "libvirtd", d.slot, cmd)
		d.init.awaitListening(t, "unix", d.HostPath("/run/libvirt/virtlogd-sock"))
		d.init.awaitListening(t, "unix", d.HostPath(systemSocket))
		d.Virsh(t, "capabilities")
	}

	cache := d.HostPath("/var/cache/libvirt/qemu/capabilities")
	exclusively(t, "capabilities", func() {
		if !copyCapabilities(t, cache) {
			start()
			must(t, os.CopyFS(sharedCapabilities, os.DirFS(cache)))
		}
	})
	if d.init == nil {
		start()
	}
	t.Cleanup(d.Stop)
	return d
}

// copyCapabilities fills a daemon's cache from the shared one, and reports whether there is one.
func copyCapabilities(t testing.TB, to string) bool {
	t.Helper()
	if _, err := os.Stat(sharedCapabilities); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	must(t, os.CopyFS(to, os.DirFS(sharedCapabilities)))
	return true
}

func (d *Daemon) configure(t testing.TB, o options) {
	t.Helper()
	for _, dir := range append(libvirtDirs(), "/var/lib/libvirt/images") {
		must(t, os.MkdirAll(d.HostPath(dir), 0o755))
	}

	// File ownership is still enforced. AppArmor profiles would outlive a killed daemon.
	qemu := []string{`security_driver = "none"`, `cgroup_controllers = []`}
	if !kvmUsable() {
		qemu = append(qemu, `cgroup_device_acl = ["/dev/null", "/dev/full", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/ptmx"]`)
	}
	d.slot.write(t, "etc/libvirt/qemu.conf", strings.Join(qemu, "\n")+"\n", 0o644)

	conf := []string{fmt.Sprintf("host_uuid = %q", uuid.NewString()), `listen_addr = "127.0.0.1"`, `auth_unix_ro = "none"`}
	if o.polkit {
		conf = append(conf, `auth_unix_rw = "polkit"`, `unix_sock_rw_perms = "0777"`)
	} else {
		conf = append(conf, `auth_unix_rw = "none"`, `unix_sock_rw_perms = "0770"`, `unix_sock_group = "libvirt"`)
	}
	if o.tls {
		d.PKIDir = writePKI(t, d.slot)
		d.TLSURI = fmt.Sprintf("qemu+tls://localhost:%d/system?pkipath=%s", d.slot.port(0), d.PKIDir)
		conf = append(conf,
			fmt.Sprintf(`tls_port = "%d"`, d.slot.port(0)),
			`ca_file = "/etc/libvirt/cacert.pem"`,
			`cert_file = "/etc/libvirt/servercert.pem"`,
			`key_file = "/etc/libvirt/serverkey.pem"`)
	} else {
		conf = append(conf, "listen_tls = 0")
	}
	if o.tcp {
		d.TCPURI = fmt.Sprintf("qemu+tcp://127.0.0.1:%d/system", d.slot.port(1))
		conf = append(conf, "listen_tcp = 1", `auth_tcp = "none"`, fmt.Sprintf(`tcp_port = "%d"`, d.slot.port(1)))
	}
	d.slot.write(t, "etc/libvirt/libvirtd.conf", strings.Join(conf, "\n")+"\n", 0o644)
}

func (d *Daemon) initScript(t testing.TB, o options) string {
	t.Helper()
	lines := []string{"mount -t proc proc /proc"}
	for _, dir := range libvirtDirs() {
		lines = append(lines, fmt.Sprintf("mount --bind %s %s", d.HostPath(dir), dir))
	}
	if o.polkit {
		// D-Bus starts polkitd on demand.
		lines = append(lines, "mkdir -p /run/dbus", "mount -t tmpfs tmpfs /run/dbus", Need(t, "dbus-daemon")+" --system --fork")
	}
	return strings.Join(append(lines,
		Need(t, "virtlogd")+" --pid-file /run/libvirt/virtlogd.pid &",
		Need(t, "libvirtd")+" --pid-file /run/libvirt/libvirtd.pid --listen &",
		"wait $!"), "\n")
}

// Stop ends the daemon and its guests at once, as a host that goes down does.
func (d *Daemon) Stop() {
	if !d.init.running() {
		return
	}
	// Bridges and firewall rules live in the network that all daemons share.
	active, _ := d.TryVirsh("net-list", "--name")
	for name := range strings.Lines(active) {
		_, _ = d.TryVirsh("net-destroy", strings.TrimSpace(name))
	}
	d.init.kill()
}

// TryVirsh runs virsh against the daemon and returns its output, trimmed and without table
// headings. An error includes what virsh complained of.
func (d *Daemon) TryVirsh(args ...string) (string, error) { return d.virshAt(d.URI, args) }

func (d *Daemon) virshAt(uri string, args []string) (string, error) {
	cmd := exec.Command(d.virsh, append([]string{"--quiet", "--connect", uri}, args...)...)
	cmd.Env = []string{"LC_ALL=C.UTF-8"}
	return output(cmd)
}

// Virsh is TryVirsh for a command that must succeed.
func (d *Daemon) Virsh(t testing.TB, args ...string) string {
	t.Helper()
	out, err := d.TryVirsh(args...)
	must(t, err)
	return out
}

// HostPath returns where the test finds the file that the daemon calls p.
func (d *Daemon) HostPath(p string) string {
	p = filepath.Clean(p)
	for _, dir := range libvirtDirs() {
		if p == dir || strings.HasPrefix(p, dir+"/") {
			return d.slot.path(p)
		}
	}
	return p
}

// Command returns a command that runs as root on the daemon's host, where qemu:///system is this
// daemon. It starts in the root directory, whatever Dir says.
func (d *Daemon) Command(name string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--target", strconv.Itoa(d.init.pid), "--mount", "--pid", "--", name}, args...)...)
}

// AddDefaultNetwork starts a NAT network named "default" and returns its subnet, which no other
// daemon has. The first address is the host's; DHCP hands out .100 to .254.
func (d *Daemon) AddDefaultNetwork(t testing.TB) netip.Prefix {
	t.Helper()
	Need(t, "dnsmasq")
	net := fmt.Sprintf("10.%d.%d", 200+d.slot.n/256, d.slot.n%256)
	// Without spanning tree and dnsmasq's ping, a lease comes eight seconds sooner.
	definition := d.slot.write(t, "default-network.xml", fmt.Sprintf(`
<network xmlns:dnsmasq="http://libvirt.org/schemas/network/dnsmasq/1.0">
  <name>default</name>
  <forward mode="nat"/>
  <bridge name="testbr%[1]d" stp="off" delay="0"/>
  <ip address="%[2]s.1" prefix="24"><dhcp><range start="%[2]s.100" end="%[2]s.254"/></dhcp></ip>
  <dnsmasq:options><dnsmasq:option value="no-ping"/></dnsmasq:options>
</network>`, d.slot.n, net), 0o644)
	d.Virsh(t, "net-define", definition)
	// Daemons race to create libvirt's firewall chains.
	exclusively(t, "firewall", func() { d.Virsh(t, "net-start", "default") })
	return netip.MustParsePrefix(net + ".0/24")
}
