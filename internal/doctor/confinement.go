package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/wording"
)

// imagesDir is the directory that the distributions' policies provide for.
const imagesDir = "/var/lib/libvirt/images"

func within(dir, parent string) bool {
	return strings.HasPrefix(dir+"/", strings.TrimSuffix(parent, "/")+"/")
}

var (
	// treeRule is an AppArmor rule for everything in a directory.
	treeRule     = regexp.MustCompile(`(?m)^[ \t]*(?:allow\s+)?(?:file\s+)?"?(/[^"#\n]*?)/?\*\*?"?[ \t]+([a-z]+),`)
	hiddenInHome = regexp.MustCompile(`^(/root|/home/[^/]+)/\.`)
)

// grants reports whether an AppArmor text lets a process read, write and lock the files in dir.
func grants(rules, dir string) bool {
	return slices.ContainsFunc(treeRule.FindAllStringSubmatch(rules, -1), func(rule []string) bool {
		covers := dir == rule[1] || strings.Contains(rule[0], "**") && within(dir, rule[1])
		return covers && strings.Contains(rule[2], "r") && strings.Contains(rule[2], "w") && strings.Contains(rule[2], "k")
	})
}

// checkAppArmor gives the rule for a pool. libvirt writes each machine a profile
// with the disks that it names by path and their backing files, and misses those
// that it names by pool and volume.
func (d daemon) checkAppArmor(pool, dir string, at project.Position) {
	if _, confined := d.Labels["apparmor"]; !confined {
		return
	}
	const abstraction = "/etc/apparmor.d/abstractions/libvirt-qemu"
	local := "/etc/apparmor.d/local/abstractions/libvirt-qemu"
	shipped, _ := os.ReadFile(d.local(abstraction))
	if text := string(shipped); strings.Contains(text, "libvirt-qemu.d>") && !strings.Contains(text, "<local/abstractions/libvirt-qemu>") {
		local = abstraction + ".d/pools"
	}
	files, _ := filepath.Glob(d.local(abstraction + ".d/*"))
	for _, file := range append(files, d.local(abstraction), d.local(local)) {
		if rules, _ := os.ReadFile(file); grants(string(rules), dir) {
			return
		}
	}
	fix := fmt.Sprintf("Add the line `\"%s/**\" rwk,` to %s. It applies from each machine's next start.", dir, local)
	switch {
	case d.namesVolumes():
		d.add(Warning, AppArmor, at, fmt.Sprintf(`AppArmor's profile for a machine leaves out disks that are given by pool and volume, so those in pool %q fail with "Permission denied".`, pool), fix)
	case hiddenInHome.MatchString(dir):
		d.add(Warning, AppArmor, at, fmt.Sprintf(`Pool %q is in a hidden folder of a home directory, where AppArmor keeps libvirt from finding a disk's backing file. Such a disk fails with "Permission denied".`, pool), fix)
	case !within(dir, imagesDir):
		d.add(Info, AppArmor, at, fmt.Sprintf(`Pool %q is at %s, and AppArmor admits only the disks and backing files there that libvirt can find by path. Any other fails with "Permission denied".`, pool, dir), fix)
	}
}

// namesVolumes reports whether a domain gives a disk by pool and volume, as 0.8 does for each volume_id.
func (d daemon) namesVolumes() bool {
	return slices.ContainsFunc(d.managed("domain"), func(r *project.Resource) bool {
		return slices.ContainsFunc(r.Each("disk"), func(disk project.Value) bool { return disk.Get("volume_id").IsSet() }) ||
			slices.ContainsFunc(r.Get("devices").Each("disks"), func(disk project.Value) bool { return disk.Get("source", "volume").IsSet() })
	})
}

func (d daemon) checkSELinux(pool, dir string, at project.Position) {
	if _, confined := d.Labels["selinux"]; !confined || within(dir, imagesDir) || !d.isOn("/sys/fs/selinux/enforce") {
		return
	}
	label := string(attribute(d.local(dir), "security.selinux"))
	contexts, _ := os.ReadFile(d.local("/etc/selinux/targeted/contexts/files/file_contexts.local"))
	relabel := "sudo restorecon -R " + wording.ShellWord(dir)
	switch ruled := labelsAsImages(string(contexts), dir); {
	case strings.Contains(label, "virt_image_t:"), label == "" && ruled:
	case strings.Contains(label, ":nfs_t:"):
		if !d.isOn("/sys/fs/selinux/booleans/virt_use_nfs") {
			d.add(Warning, SELinux, at, fmt.Sprintf("Pool %q is on NFS, which SELinux keeps from machines.", pool), "Run `sudo setsebool -P virt_use_nfs on`.")
		}
	case ruled:
		d.add(Warning, SELinux, at, fmt.Sprintf("SELinux has a rule for %s, the directory of pool %q, which is not applied yet.", dir, pool), "Run `"+relabel+"`.")
	default:
		d.add(Warning, SELinux, at, fmt.Sprintf(`SELinux does not know %s, the directory of pool %q, as a place for disks, so machines can fail with "Permission denied".`, dir, pool),
			fmt.Sprintf("Run `sudo semanage fcontext -a -t virt_image_t %s && %s`.", wording.ShellWord(regexp.QuoteMeta(dir)+"(/.*)?"), relabel))
	}
}

// isOn reads one of the kernel's switches.
func (e *exam) isOn(path string) bool {
	data, _ := os.ReadFile(e.local(path))
	return strings.HasPrefix(string(data), "1")
}

// labelsAsImages reports whether the last of SELinux's file contexts that matches a disk in dir is for images.
func labelsAsImages(contexts, dir string) (images bool) {
	for line := range strings.Lines(contexts) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			if pattern, err := regexp.Compile("^(?:" + fields[0] + ")$"); err == nil && pattern.MatchString(dir+"/disk") {
				images = strings.Contains(fields[len(fields)-1], ":virt_image_t:")
			}
		}
	}
	return images
}
