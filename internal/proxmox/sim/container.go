package sim

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// containerWords declares the keys of a container's config.
const containerWords = `hostname:dns-name description:len(,8192) tags:pve-tag-list onboot:bool protection:bool template:bool lock debug:bool
	startup:pve-startup-order hookscript:pve-volume-id timezone console:bool cmode:shell|console|tty tty:int(0,6) entrypoint@9 env@9
	arch:amd64|i386|arm64|armhf|riscv32|riscv64 ostype:debian|devuan|ubuntu|centos|fedora|opensuse|archlinux|alpine|gentoo|nixos|unmanaged
	cores:int(1,8192) cpulimit:num(0,8192) cpuunits:int(0,500000) memory:int(16,) swap:int(0,) unprivileged:bool features:features
	nameserver:lxc-ip-with-ll-iface-list searchdomain:dns-name-list net[32]:veth rootfs:rootfs mp[256]:mount unused[256]:pve-volume-id dev[256] `

func (t *router) addContainers() {
	t.add("POST /nodes/{node}/lxc", containerWords+`vmid!:pve-vmid ostemplate!:len(,255) password:len(5,) ssh-public-keys pool:pve-poolid
		storage:pve-storage-id start:bool bwlimit:num(0,) ignore-unpack-errors:bool ha-managed@9:bool`, nil, (*call).createContainer, forks, locks, allocates)
	t.add("PUT"+container.path()+"/config", containerWords+"delete:pve-configid-list revert:pve-configid-list digest:len(,40)",
		needOnGuest("VM.Config.Disk", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network", "VM.Config.Options"),
		(*call).updateContainer, locks, allocates)
	t.add("POST"+container.path()+"/move_volume", "volume! storage:pve-storage-id delete:bool digest:len(,40) bwlimit:num(0,)",
		needOnGuest("VM.Config.Disk"), withGuest(container, (*call).moveVolume), forks, locks, allocates)
	t.add("GET"+container.path()+"/interfaces", "", needOnGuest("VM.Audit"), withGuest(container, (*call).containerInterfaces))
}

// maySetInContainer checks the right to set a key; to delete it if value is empty.
func (r *call) maySetInContainer(g *guest, key, value string, unprivileged bool) error {
	switch name := family(key); {
	case r.isRoot():
		return nil
	case among(name, "cores cpulimit cpuunits"):
		return r.requireOnGuest("VM.Config.CPU")
	case among(name, "memory swap"):
		return r.requireOnGuest("VM.Config.Memory")
	case among(name, "net nameserver searchdomain hostname"):
		return cmp.Or(r.requireOnGuest("VM.Config.Network"), r.mayUseBridge(g.parts(key)), r.mayUseBridge(g.split(key, value)))
	case isDisk(key):
		return cmp.Or(r.requireOnGuest("VM.Config.Disk"), r.mayMount(g, g.volumeOf(key, value)))
	case name == "dev":
		return forbidden("configuring device passthrough is only allowed for root@pam")
	case name == "hookscript":
		return forbidden("changing the hookscript is only allowed for root@pam")
	case name == "features":
		return r.maySetFeatures(g.parts(key), g.split(key, value), unprivileged)
	}
	return r.requireOnGuest("VM.Config.Options")
}

func (r *call) mayMount(g *guest, id string) error {
	var err error
	switch fresh := newDisk.FindStringSubmatch(id); {
	case id == "":
	case strings.HasPrefix(id, "/dev/"):
		err = forbidden("mount point type device is only allowed for root@pam")
	case strings.HasPrefix(id, "/"):
		err = forbidden("mount point type bind is only allowed for root@pam")
	case fresh != nil:
		_, err = r.diskStorage(fresh[1], container)
	default:
		_, err = r.mayUseVolume(id, g.id)
	}
	return err
}

func (r *call) maySetFeatures(old, wish map[string]string, unprivileged bool) error {
	if !unprivileged {
		return forbidden("changing feature flags for privileged container is only allowed for root@pam")
	}
	nestingChanges := old["nesting"] != wish["nesting"]
	delete(old, "nesting")
	delete(wish, "nesting")
	if !maps.Equal(old, wish) {
		return forbidden("changing feature flags (except nesting) is only allowed for root@pam")
	}
	if nestingChanges {
		return r.requireOnGuest("VM.Allocate")
	}
	return nil
}

func (r *call) createContainer() (reply, error) {
	g, set := r.newGuest(container, r.vmid(), r.node, map[string]string{"lock": "create"}), r.settings(r.ctKeys)
	unprivileged := r.number("unprivileged", byVersion(r.opts.Version, 0, 1)) == 1
	delete(set, "unprivileged")
	err := cmp.Or(r.checkQuorum(), r.checkFree(g.id), checkSSHKeys(r.p["ssh-public-keys"]), r.mayAllocate(g.id))
	if err == nil && !unprivileged && r.opts.Version == 9 {
		err = r.require("/", "Sys.Modify")
	}
	for _, key := range sortedKeys(set) {
		err = cmp.Or(err, r.maySetInContainer(g, key, set[key], unprivileged))
	}
	if !r.has("rootfs") {
		set["rootfs"] = cmp.Or(r.p["storage"], "local") + ":4"
		err = cmp.Or(err, r.mayMount(g, set["rootfs"]))
	}
	archive, denied := r.mayUseVolume(r.p["ostemplate"], g.id)
	if err = cmp.Or(err, denied); err != nil {
		return nil, err
	}
	if archive.content != "vztmpl" {
		return nil, die("unable to use volume %s - content type needs to be 'vztmpl'", archive.id())
	}
	if unprivileged {
		set["unprivileged"] = "1"
	}
	return r.reserve(g, "vzcreate", g.id, func(r *call) error {
		if err := r.buildContainer(g, set); err != nil {
			return die("unable to create %s - %v", g, err)
		}
		return nil
	})
}

func (r *call) buildContainer(g *guest, set map[string]string) error {
	if err := r.work(); err != nil {
		return err
	}
	archive, err := r.findVolume(r.p["ostemplate"], r.node)
	if err != nil {
		return err
	}
	built := r.newGuest(container, g.id, g.node, map[string]string{
		"arch": "amd64", "ostype": distribution(archive.name), "hostname": fmt.Sprint("CT", g.id), "memory": "512", "swap": "512",
	})
	// The root file system gets the first disk name.
	others := slices.DeleteFunc(sortedKeys(set), func(key string) bool { return key == "rootfs" })
	for _, key := range append([]string{"rootfs"}, others...) {
		value, err := r.containerValue(built, key, set[key])
		if err != nil {
			return err
		}
		built.set(key, value)
	}
	r.log("extracting archive '%s'", archive.path())
	for _, a := range r.attachments(built, built.conf) {
		if built.isTemplate() {
			built.convertDisk(a)
		}
	}
	g.conf, g.rootKeys = built.conf, r.p["ssh-public-keys"]
	return nil
}

// distribution guesses from a template's name what Proxmox finds inside it.
func distribution(file string) string {
	name, _, _ := strings.Cut(path.Base(file), "-")
	switch {
	case among(name, "debian devuan ubuntu centos fedora opensuse archlinux gentoo nixos"):
		return name
	case among(name, "almalinux rockylinux"):
		return "centos"
	}
	return "alpine"
}

// containerValue returns what is stored for key, and makes its volume. The size
// of an existing volume is stored as it is sent.
func (r *call) containerValue(g *guest, key, value string) (string, error) {
	switch {
	case key == "tags":
		return r.normalTags(value), nil
	case family(key) == "net":
		return r.writeNIC(container, g.split(key, value)), nil
	case !isDisk(key):
		return value, nil
	}
	mount := g.split(key, value)
	if fresh := newDisk.FindStringSubmatch(mount["volume"]); fresh != nil {
		s, err := r.diskStorage(fresh[1], container)
		if err != nil {
			return "", err
		}
		size, _ := parseSize(fresh[2], gib)
		v, err := r.allocate(s, g.id, "", s.nearest("subvol"), size)
		if err != nil {
			return "", err
		}
		mount["volume"], mount["size"] = v.id(), formatSize(size)
	} else if _, err := r.findVolume(mount["volume"], r.node); err != nil && !strings.HasPrefix(mount["volume"], "/") {
		return "", err
	}
	return writeDrive(mount), nil
}

func (r *call) updateContainer() (reply, error) {
	set, deleted, err := r.edits(r.newGuest(container, r.vmid(), r.node, nil))
	if err != nil {
		return nil, err
	}
	return nil, r.locked(container, func(g *guest) error {
		for _, key := range slices.Concat(sortedKeys(set), deleted) {
			if err := r.maySetInContainer(g, key, set[key], g.conf["unprivileged"] == "1"); err != nil {
				return err
			}
			if key == "unprivileged" {
				return die("unable to modify read-only option: '%s'", key)
			}
			if among(key, "rootfs memory") && slices.Contains(deleted, key) {
				return die("unable to delete required option '%s'", key)
			}
		}
		if err := cmp.Or(r.checkDigest(g.digest()), r.checkWritable(g)); err != nil {
			return err
		}
		if err := r.stageRemovals(g, deleted); err != nil {
			return err
		}
		for _, key := range sortedKeys(set) {
			value, err := r.containerValue(g, key, set[key])
			if err != nil {
				return err
			}
			r.stage(g, key, value)
		}
		return r.settle(g)
	})
}
