package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
)

// sandboxDir is where the sandbox sees its scratch directory. Sockets need its short name.
const sandboxDir = "/run/testbed"

// libvirtDirs are the directories of which each daemon has its own, and the tests have empty ones.
func libvirtDirs() []string {
	return []string{"/etc/libvirt", "/run/libvirt", "/var/lib/libvirt", "/var/log/libvirt", "/var/cache/libvirt"}
}

// furnish prepares the fresh namespaces of this process, and the environment that tests inherit.
func furnish(scratch string) error {
	syscall.Umask(0o022)
	if err := mount("none", "/", "", syscall.MS_REC|syscall.MS_PRIVATE); err != nil {
		return err
	}
	for _, step := range []func() error{
		mountKernelViews,
		func() error { return mountRun(scratch) },
		hideHostLibvirt,
		hideUnusableKVM,
		copyAccounts,
		setEnvironment,
		raiseLoopback,
		makeFirewallChains,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// mountKernelViews makes /proc and /sys describe the sandbox. The cgroup mounts go with the old
// /sys, so libvirt leaves no groups behind on the host.
func mountKernelViews() error {
	if err := syscall.Unmount("/sys", syscall.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount /sys: %w", err)
	}
	return errors.Join(mount("sysfs", "/sys", "sysfs", 0), mount("proc", "/proc", "proc", 0))
}

// mountRun hides the sockets of the host's libvirt, D-Bus and systemd.
func mountRun(scratch string) error {
	if err := mount("tmpfs", "/run", "tmpfs", 0); err != nil {
		return err
	}
	return errors.Join(
		os.Chmod("/run", 0o755),
		os.Mkdir("/run/libvirt", 0o755),
		os.Mkdir("/run/sshd", 0o755),
		os.Mkdir("/run/lock", 0o777),
		os.Mkdir(sandboxDir, 0o755),
		mount(scratch, sandboxDir, "", syscall.MS_BIND),
	)
}

func hideHostLibvirt() error {
	for _, dir := range libvirtDirs() {
		if err := mount("tmpfs", dir, "tmpfs", 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// kvmUsable is false for a device that only root may open, which makes libvirt probe QEMU again on
// every call, and for a CPU with no virtualisation, where KVM is far slower than emulation.
func kvmUsable() bool {
	device, err := os.Stat("/dev/kvm")
	if err != nil || device.Mode().Perm()&0o060 != 0o060 {
		return false
	}
	cpus, err := os.ReadFile("/proc/cpuinfo")
	return err == nil && regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpus)
}

func hideUnusableKVM() error {
	if _, err := os.Stat("/dev/kvm"); errors.Is(err, fs.ErrNotExist) || kvmUsable() {
		return nil
	}
	return cover("/dev/kvm", nil, 0)
}

// copyAccounts gives the sandbox a list of users and groups that tests can add to.
func copyAccounts() error {
	for _, path := range []string{"/etc/passwd", "/etc/group"} {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := cover(path, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func setEnvironment() error {
	tmp := filepath.Join(sandboxDir, "tmp")
	return errors.Join(
		os.Mkdir(tmp, 0o777),
		os.Chmod(tmp, 0o777|fs.ModeSticky),
		os.Setenv("TMPDIR", tmp),
		os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"),
		os.Unsetenv("GUESTFORM_URL"),
		os.Unsetenv("LIBVIRT_DEFAULT_URI"),
		os.Unsetenv("SSH_AUTH_SOCK"),
		os.Unsetenv("XDG_RUNTIME_DIR"),
	)
}

func raiseLoopback() error {
	_, err := output(exec.Command("ip", "link", "set", "lo", "up"))
	return err
}

// makeFirewallChains adds the chains that each daemon otherwise adds for its first network.
// They all share the sandbox's firewall, and of two that do so at once, one fails.
func makeFirewallChains() error {
	const rules = `*filter
:LIBVIRT_INP -
:LIBVIRT_OUT -
:LIBVIRT_FWO -
:LIBVIRT_FWI -
:LIBVIRT_FWX -
-A INPUT -j LIBVIRT_INP
-A OUTPUT -j LIBVIRT_OUT
-A FORWARD -j LIBVIRT_FWX
-A FORWARD -j LIBVIRT_FWI
-A FORWARD -j LIBVIRT_FWO
COMMIT
*nat
:LIBVIRT_PRT -
-A POSTROUTING -j LIBVIRT_PRT
COMMIT
*mangle
:LIBVIRT_PRT -
-A POSTROUTING -j LIBVIRT_PRT
COMMIT
`
	for _, tool := range []string{"/usr/sbin/iptables-restore", "/usr/sbin/ip6tables-restore"} {
		cmd := exec.Command(tool)
		cmd.Stdin = strings.NewReader(rules)
		_ = cmd.Run() // a host without that firewall fails only the tests that need it
	}
	return nil
}

// cover mounts a new file over the one at path.
func cover(path string, content []byte, mode fs.FileMode) error {
	private := filepath.Join(sandboxDir, filepath.Base(path))
	if err := os.WriteFile(private, content, mode); err != nil {
		return err
	}
	return mount(private, path, "", syscall.MS_BIND)
}

func mount(source, target, fstype string, flags uintptr) error {
	if err := syscall.Mount(source, target, fstype, flags, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// A slot is a number that is unique in the sandbox, from which names, ports and subnets are made,
// and a directory that lasts until the test ends.
type slot struct {
	n   int
	dir string
}

func newSlot(t testing.TB) slot {
	t.Helper()
	needSandbox(t)
	for n := 1; ; n++ {
		claim := filepath.Join(sandboxDir, strconv.Itoa(n))
		if err := os.Mkdir(claim, 0o755); errors.Is(err, fs.ErrExist) {
			continue
		}
		s := slot{n: n, dir: filepath.Join(claim, "fs")}
		must(t, os.Mkdir(s.dir, 0o755))
		t.Cleanup(func() { must(t, os.RemoveAll(s.dir)) })
		return s
	}
}

// port returns the slot's first (0) or second (1) TCP port, below those that the kernel hands out.
func (s slot) port(i int) int { return 10000 + 2*s.n + i }

func (s slot) path(name string) string { return filepath.Join(s.dir, name) }

func (s slot) write(t testing.TB, name, content string, mode fs.FileMode) string {
	t.Helper()
	path := s.path(name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A process forked while the file is open for writing would make running it fail.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte(content), mode))
	return path
}

// exclusively runs f while no other test runs a function under the same name.
func exclusively(t testing.TB, name string, f func()) {
	t.Helper()
	lock := flock.New(filepath.Join(sandboxDir, name+".lock"))
	must(t, lock.Lock())
	defer func() { must(t, lock.Unlock()) }()
	f()
}
