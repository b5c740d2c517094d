package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/guestform/guestform/internal/wording"
)

const cgroupDir = "/sys/fs/cgroup"

// WithContainers lets the daemon run containers too, at ContainerURI. Otherwise it has no LXC
// driver, as most hosts have none.
func WithContainers() Option { return func(o *options) { o.containers = true } }

// WithoutFilters leaves out the nwfilter driver. It does not go with WithContainers.
func WithoutFilters() Option { return func(o *options) { o.noFilters = true } }

// withoutLXC returns the environment that has libvirtd load every driver but that.
func (d *Daemon) withoutLXC(t testing.TB, noFilters bool) []string {
	t.Helper()
	drivers, _ := filepath.Glob("/usr/lib*/*/libvirt/connection-driver/*.so")
	if len(drivers) == 0 {
		return nil
	}
	dir := d.slot.path("drivers")
	must(t, os.Mkdir(dir, 0o755))
	for _, driver := range drivers {
		if !strings.HasSuffix(driver, "_lxc.so") && (!noFilters || !strings.HasSuffix(driver, "_nwfilter.so")) {
			must(t, os.Symlink(driver, filepath.Join(dir, filepath.Base(driver))))
		}
	}
	return []string{"LIBVIRT_DRIVER_DIR=" + dir}
}

// A hierarchy is one of the kernel's trees of control groups, with a daemon's group in it.
type hierarchy struct {
	// mount is the command that puts it at dir.
	mount, dir string
	group      string
}

// hierarchies returns those that libvirt's LXC driver and a guest's systemd need. Of a hybrid
// host's it takes only version 1, as libvirt 9 starts no container where it sees both.
func hierarchies(t testing.TB, name string) (all []hierarchy) {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		first, _, _ := strings.Cut(fields[1], ",")
		if slices.Contains([]string{"cpu", "cpuacct", "memory", "devices", "freezer", "pids", "blkio", "name=systemd"}, first) {
			dir := path.Join(cgroupDir, strings.TrimPrefix(fields[1], "name="))
			all = append(all, hierarchy{
				mount: fmt.Sprintf("mkdir -p %[1]s; mount -t cgroup -o %[2]s cgroup %[1]s", dir, fields[1]),
				dir:   dir, group: path.Join(dir, fields[2], name),
			})
		}
	}
	if len(all) == 0 {
		// In version 2, a group that has processes passes no controller down.
		// A new mount's options, such as nsdelegate, would replace those of the whole host.
		mount := fmt.Sprintf("mount -t cgroup2 -o %s cgroup2 %s", wording.ShellWord(unifiedOptions(t)), cgroupDir)
		return []hierarchy{{mount: mount, dir: cgroupDir, group: path.Join(cgroupDir, name)}}
	}
	return all
}

// unifiedOptions returns those with which the host has mounted version 2.
func unifiedOptions(t testing.TB) string {
	t.Helper()
	mounts, err := os.ReadFile("/proc/self/mounts")
	must(t, err)
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); fields[2] == "cgroup2" {
			return "rw" + strings.TrimLeft(fields[3], "rwo")
		}
	}
	return "rw"
}

// inOwnCgroups returns a script that runs script with new control groups as the root of all that it
// sees. libvirt names a container's group after a process id, which every daemon here counts anew.
// The groups are removed when the test ends.
func inOwnCgroups(t testing.TB, script string) string {
	t.Helper()
	const blank = "mount -t tmpfs -o mode=755 tmpfs " + cgroupDir
	enter, inside, remove := []string{blank}, []string{}, []string{blank}
	for _, h := range hierarchies(t, "guestform-testbed-"+uuid.NewString()) {
		group := wording.ShellWord(h.group)
		enter = append(enter, h.mount, "mkdir "+group, "echo 0 >"+group+"/cgroup.procs", "umount "+h.dir)
		inside = append(inside, h.mount)
		if h.dir == cgroupDir {
			inside = append(inside, "mkdir "+cgroupDir+"/daemon", "echo 0 >"+cgroupDir+"/daemon/cgroup.procs")
		}
		remove = append(remove, h.mount, fmt.Sprintf("[ ! -d %s ] || find %[1]s -depth -type d -delete", group))
	}
	t.Cleanup(func() { run(t, exec.Command("unshare", "--mount", "sh", "-ec", strings.Join(remove, "\n"))) })
	return strings.Join(append(enter, "exec unshare --cgroup sh -ec "+wording.ShellWord(strings.Join(append(inside, script), "\n"))), "\n")
}

// ContainerVirsh is Virsh for the daemon's containers.
func (d *Daemon) ContainerVirsh(t testing.TB, args ...string) string {
	t.Helper()
	out, err := d.virshAt(d.ContainerURI, args)
	must(t, err)
	return out
}
