package sim

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strings"
)

var newDisk = regexp.MustCompile(`^([^/:\s]+):(\d+(?:\.\d+)?)$`)

func isCloudInitDrive(file string) bool {
	return strings.HasSuffix(file, ":cloudinit") || strings.Contains(file, "-cloudinit")
}

func writeDrive(drive map[string]string) string {
	lead := cmp.Or(drive["file"], drive["volume"])
	if drive["mp"] != "" {
		lead += ",mp=" + drive["mp"]
	}
	return join(lead, drive, "file", "volume", "mp")
}

// prepareDrive checks a VM's drive and the rights on its storage, and normalises it.
func (r *call) prepareDrive(key string, drive map[string]string) (string, error) {
	file, source := drive["file"], drive["import-from"]
	fresh := newDisk.FindStringSubmatch(file)
	var err error
	switch {
	case drive["media"] == "cdrom" && drive["format"] != "":
		return "", badParam(key, "unable to parse drive options")
	case source != "" && (fresh == nil || fresh[2] != "0"):
		return "", badParam(key, "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>")
	case file == "none" || strings.HasSuffix(file, ":cloudinit"):
		drive["media"] = "cdrom"
	case file == "cdrom":
		drive["media"], err = "cdrom", r.require("/", "Sys.Console")
	case fresh != nil:
		_, err = r.diskStorage(fresh[1], vm)
	default:
		var v *volume
		if v, err = r.mayUseVolume(file, r.vmid()); err == nil && v.content != "images" && v.content != "iso" {
			err = badParam(key, "content type needs to be 'images' or 'iso'")
		} else if err == nil && v.content == "iso" {
			drive["media"] = "cdrom"
		}
	}
	if err == nil && source != "" {
		err = r.mayImport(key, source)
	}
	return writeDrive(drive), err
}

// diskStorage returns a storage on which the caller may make disks.
func (r *call) diskStorage(name string, k kind) (*storage, error) {
	if err := r.require("/storage/"+name, "Datastore.AllocateSpace"); err != nil {
		return nil, err
	}
	s, err := r.storageOn(name, r.node)
	switch {
	case err != nil:
		return nil, err
	case k == vm && !s.holds("images"):
		return nil, badParam("storage", "storage '%s' does not support vm images", name)
	case k == container && !s.holds("rootdir"):
		return nil, die("storage '%s' does not support container directories", name)
	}
	return s, nil
}

func (r *call) mayImport(key, source string) error {
	v, err := r.parseVolume(source, r.node)
	switch {
	case err == nil && v.content != "images" && v.content != "import":
		return badParam(key, "%s has wrong type '%s' - needs to be 'images' or 'import'", source, v.content)
	case err == nil && v.owner != 0:
		return r.require(guestPath(v.owner), "VM.Clone")
	}
	_, err = r.mayUseVolume(source, r.vmid())
	return err
}

// makeDrive allocates or imports what a drive asks for, and returns the drive as it is stored.
func (r *call) makeDrive(g *guest, key, value string) (string, error) {
	drive := g.split(key, value)
	file := drive["file"]
	if file == "none" || file == "cdrom" {
		return value, nil
	}
	store, name, _ := strings.Cut(file, ":")
	if name != "cloudinit" && !newDisk.MatchString(file) {
		v, err := r.findVolume(file, r.node)
		if err != nil {
			return "", err
		}
		drive["size"] = formatSize(v.size)
		return writeDrive(drive), nil
	}
	s, err := r.storageOn(store, r.node)
	if err != nil {
		return "", err
	}
	v, err := r.newVolume(g, s, key, drive)
	if err != nil {
		return "", err
	}
	if drive["file"], drive["size"] = v.id(), formatSize(v.size); v.isCloudInit() {
		delete(drive, "size")
	}
	delete(drive, "format")
	delete(drive, "import-from")
	r.log("%s: successfully created disk '%s'", key, writeDrive(drive))
	return writeDrive(drive), nil
}

func (r *call) newVolume(g *guest, s *storage, key string, drive map[string]string) (*volume, error) {
	_, name, _ := strings.Cut(drive["file"], ":")
	size, _ := parseSize(name, gib)
	switch {
	case name == "cloudinit":
		return r.allocate(s, g.id, name, cmp.Or(drive["format"], s.nearest("qcow2")), 4*mib)
	case drive["import-from"] != "":
		source, err := r.importSource(drive["import-from"])
		if err != nil {
			return nil, err
		}
		return r.copyDisk(source, s, g.id, drive["format"])
	case key == "efidisk0" && drive["efitype"] == "4m":
		size = 528 * kib
	case key == "efidisk0":
		size = 128 * kib
	case key == "tpmstate0":
		size = 4 * mib
	}
	return r.allocate(s, g.id, "", cmp.Or(drive["format"], "raw"), (size+kib-1)/kib*kib)
}

func (r *call) importSource(id string) (*volume, error) {
	named, err := r.parseVolume(id, r.node)
	if err != nil {
		return nil, err
	}
	if owner := r.guests[named.owner]; owner != nil && owner.node != r.node {
		return nil, die("cannot import from '%s' - owner VM %d not on local node", id, owner.id)
	}
	v, err := r.findVolume(id, r.node)
	if err != nil {
		return nil, die("failed to stat '%s'", named.path())
	}
	return v, nil
}

func (c *Cluster) ownedVolumes(id int, n *node) []*volume {
	var list []*volume
	for _, s := range c.storages {
		for _, v := range s.on(n) {
			if v.owner == id {
				list = append(list, v)
			}
		}
	}
	return list
}

// withVolume returns a disk of g with another volume.
func (g *guest) withVolume(key string, v *volume) string {
	if !isDisk(key) {
		return v.id()
	}
	drive := g.parts(key)
	delete(drive, "format")
	drive["file"], drive["size"] = v.id(), formatSize(v.size)
	return writeDrive(drive)
}

// checkResize returns the volume to resize and its new size.
func (r *call) checkResize(g *guest) (*volume, int64, error) {
	key := r.p["disk"]
	switch drive := g.parts(key); {
	case r.checkDigest(g.digest()) != nil:
		return nil, 0, die("%s", g.kind.pick("checksum mismatch (file change by other user?)", modifiedConfig))
	case !isDisk(key) || g.conf[key] == "":
		return nil, 0, die("disk '%s' does not exist", key)
	case drive["media"] == "cdrom":
		return nil, 0, die("you can't resize a cdrom")
	}
	v, err := r.findVolume(g.volumeOf(key, g.conf[key]), g.node)
	if err != nil {
		return nil, 0, err
	}
	text, relative := strings.CutPrefix(r.p["size"], "+")
	size, _ := parseSize(text, 1)
	if relative {
		size += v.size
	}
	if size < v.size {
		return nil, 0, die("%s", g.kind.pick("shrinking disks is not supported", "unable to shrink disk size"))
	}
	return v, size, r.require(v.store.aclPath(), "Datastore.AllocateSpace")
}

func (r *call) resize(k kind) (reply, error) {
	if _, ok := parseSize(strings.TrimPrefix(r.p["size"], "+"), 1); !ok {
		return nil, badParam("size", "value does not match the regex pattern")
	}
	// A container is checked at once as well, and a VM only in the task.
	if k == container {
		g, err := r.load(k)
		if err == nil {
			_, _, err = r.checkResize(g)
		}
		if err != nil {
			return nil, err
		}
	}
	return r.forkLocked(k, "resize", func(r *call, g *guest) error {
		v, size, err := r.checkResize(g)
		if err == nil && size > v.size {
			v.size = v.store.round(size)
			drive := g.parts(r.p["disk"])
			drive["size"] = formatSize(size)
			g.conf[r.p["disk"]] = writeDrive(drive)
		}
		return err
	})
}

func (r *call) moveDisk(g *guest) (reply, error) {
	key := r.p["disk"]
	if g.conf[key] == "" {
		return nil, die("disk '%s' does not exist", key)
	}
	source, err := r.findVolume(g.volumeOf(key, g.conf[key]), g.node)
	switch err = cmp.Or(r.checkDigest(g.digest()), r.checkUnlocked(g), err); {
	case err != nil:
		return nil, err
	case r.has("target-vmid") == r.has("storage"):
		return nil, badParam("target-vmid", "either set 'storage' or 'target-vmid', but not both")
	case r.has("target-vmid"):
		return r.reassignDisk(g, source)
	case g.parts(key)["media"] == "cdrom" && !source.isCloudInit():
		return nil, die("you can't move a cdrom")
	case source.store.Name == r.p["storage"] && cmp.Or(r.p["format"], source.format) == source.format:
		return nil, die("you can't move to the same storage with same format")
	}
	return r.moveToStorage(g, attachment{key: key, volume: source}, r.p["format"])
}

func (r *call) moveVolume(g *guest) (reply, error) {
	key := r.p["volume"]
	switch err := cmp.Or(r.checkDigest(g.digest()), r.checkUnlocked(g)); {
	case err != nil:
		return nil, err
	case !r.has("storage"):
		return nil, badParam("storage", "either set 'storage' or 'target-vmid'")
	case g.boot != nil:
		return nil, die("cannot move volumes of a running container")
	case !isDisk(key) || g.conf[key] == "":
		return nil, die("cannot move volume '%s', only configured volumes can be moved to another storage", key)
	}
	source, err := r.findVolume(g.volumeOf(key, g.conf[key]), g.node)
	if err != nil {
		return nil, err
	}
	return r.moveToStorage(g, attachment{key: key, volume: source}, "subvol")
}

func (r *call) moveToStorage(g *guest, source attachment, format string) (reply, error) {
	if r.on("delete") && len(g.snapshots) > 0 {
		return nil, die("you can't move a %s with snapshots and delete the source", g.kind.pick("disk", "volume"))
	}
	s, err := r.diskStorage(r.p["storage"], g.kind)
	if err != nil {
		return nil, err
	}
	return r.forkLocked(g.kind, g.kind.pick("qmmove", "move_volume"), func(r *call, g *guest) error {
		key := source.key
		r.log("create full clone of %s %s (%s)", g.kind.pick("drive", "mountpoint"), key, source.id())
		v, err := r.copyDisk(source.volume, s, g.id, format)
		if err != nil {
			return die("storage migration failed: %v", err)
		}
		if g.conf[key] = g.withVolume(key, v); r.on("delete") {
			source.remove(g.node)
		} else {
			g.park(source.id())
		}
		return nil
	})
}

// reassignDisk gives a disk to another VM, under a new name.
func (r *call) reassignDisk(g *guest, v *volume) (reply, error) {
	key, to := r.p["disk"], r.guests[r.number("target-vmid", 0)]
	slot := cmp.Or(r.p["target-disk"], key)
	switch err := r.require("/vms/"+r.p["target-vmid"], "VM.Config.Disk"); {
	case err != nil:
		return nil, err
	case to == nil || to.kind != vm:
		return nil, die("could not find target VM '%s'", r.p["target-vmid"])
	case to.node != g.node:
		return nil, die("Both VMs need to be on the same node (%s != %s)", g.node.Name, to.node.Name)
	case to.conf[slot] != "":
		return nil, die("Target disk key '%s' is already in use for VM '%d'", slot, to.id)
	case g.boot != nil && isDisk(key):
		return nil, die("Cannot move disk to another VM while the source VM is running - detach first")
	}
	return r.fork("qmmove", fmt.Sprintf("%d-%s>%d-%s", g.id, key, to.id, slot), func(r *call) error {
		return r.locked(vm, func(g *guest) error {
			r.log("moving disk '%s' from VM '%d' to '%d'", key, g.id, to.id)
			v.remove(g.node)
			v.name, v.owner = v.store.diskName(g.node, to.id, "", v.format), to.id
			v.put(g.node)
			drive := map[string]string{"file": v.id()}
			if isDisk(slot) {
				maps.Copy(drive, g.parts(key))
				drive["file"], drive["size"] = v.id(), formatSize(v.size)
			}
			delete(g.conf, key)
			r.stage(to, slot, writeDrive(drive))
			return r.settle(to)
		})
	})
}
