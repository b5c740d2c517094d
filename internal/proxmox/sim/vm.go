package sim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/crypto/ssh"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// vmWords declares the keys of a VM's config.
const vmWords = `name:dns-name description:len(,8192) tags:pve-tag-list onboot:bool autostart:bool protection:bool template:bool reboot:bool
	startup:pve-startup-order startdate hookscript:pve-volume-id lock args freeze:bool localtime:bool tdf:bool keyboard
	ostype:other|wxp|w2k|w2k3|w2k8|wvista|win7|win8|win10|win11|l24|l26|solaris agent:agent
	cores:int(1,) sockets:int(1,) smp:int(1,) vcpus:int(1,) cpu:pve-vm-cpu-conf cpulimit:num(0,128) cpuunits:int(1,262144) affinity
	numa:bool numa[8] memory:memory balloon:int(0,) shares:int(0,50000) hugepages:any|2|1024 keephugepages:bool allow-ksm@9:bool
	arch:x86_64|aarch64 machine bios:seabios|ovmf acpi:bool kvm:bool amd-sev intel-tdx@9 smbios1:pve-qm-smbios1 vmgenid
	hotplug:pve-hotplug-features tablet:bool vga audio0 spice_enhancements watchdog:pve-qm-watchdog rng0:pve-qm-rng ivshmem
	serial[4] parallel[3] usb[14] hostpci[16] virtiofs[10] net[32]:nic migrate_downtime:num(0,) migrate_speed:int(0,)
	boot:pve-qm-boot bootdisk vmstatestorage:pve-storage-id scsihw:lsi|lsi53c810|virtio-scsi-pci|virtio-scsi-single|megasas|pvscsi
	ide[4]:ide sata[6]:sata scsi[31]:scsi virtio[16]:virtio efidisk0:efidisk tpmstate0:tpmstate unused[256]:pve-volume-id
	citype:configdrive2|nocloud|opennebula ciuser cipassword ciupgrade:bool cicustom:pve-qm-cicustom sshkeys:urlencoded
	nameserver:address-list searchdomain ipconfig[32]:pve-qm-ipconfig `

func (t *router) addVMs() {
	const update = vmWords + "delete:pve-configid-list revert:pve-configid-list digest:len(,40) force:bool skiplock:bool "
	at, audit := vm.path(), needOnGuest("VM.Audit")
	configure := needOnGuest("VM.Config.Disk", "VM.Config.CDROM", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Network",
		"VM.Config.HWType", "VM.Config.Options", "VM.Config.Cloudinit")
	t.add("POST /nodes/{node}/qemu", vmWords+"vmid!:pve-vmid pool:pve-poolid start:bool storage:pve-storage-id bwlimit:int(0,) ha-managed@9:bool",
		nil, (*call).createVM, forks, locks, allocates)
	t.add("PUT"+at+"/config", update, configure, func(r *call) (reply, error) { return r.updateVM(false) }, locks, allocates)
	t.add("POST"+at+"/config", update+"background_delay:int(1,30)", configure, func(r *call) (reply, error) { return r.updateVM(true) }, forks, locks, allocates)
	t.add("PUT"+at+"/unlink", "idlist!:pve-configid-list force:bool", needOnGuest("VM.Config.Disk"), func(r *call) (reply, error) {
		r.p["delete"] = r.p["idlist"]
		return r.updateVM(false)
	}, locks)
	t.add("POST"+at+"/move_disk", `disk! storage:pve-storage-id format:raw|qcow2|vmdk delete:bool digest:len(,40) bwlimit:int(0,)
		target-vmid:pve-vmid target-disk target-digest:len(,40)`, needOnGuest("VM.Config.Disk"), withGuest(vm, (*call).moveDisk), forks, locks, allocates)
	t.add("GET"+at+"/migrate", "target:pve-node", needOnGuest("VM.Migrate"), withGuest(vm, (*call).migrationOutlook))
	t.add("GET"+at+"/cloudinit", "", audit, withGuest(vm, (*call).readCloudInit))
	t.add("GET"+at+"/cloudinit/dump", "type!:user|network|meta", audit, withGuest(vm, (*call).dumpCloudInit))
	t.add("PUT"+at+"/cloudinit", "", needOnGuest("VM.Config.Cloudinit"), func(r *call) (reply, error) { return nil, r.locked(vm, r.writeCloudInit) }, locks)
}

// vmPrivileges returns the privileges of which a key needs one; none if it is for root alone.
func vmPrivileges(key string) []string {
	switch name := family(key); {
	case among(name, "cores cpu cpulimit cpuunits numa smp sockets vcpus"):
		return []string{"VM.Config.CPU"}
	case among(name, "memory balloon shares allow-ksm"):
		return []string{"VM.Config.Memory"}
	case among(name, "acpi hotplug kvm machine scsihw smbios tablet vga watchdog audio rng serial usb hostpci"):
		return []string{"VM.Config.HWType"}
	case among(name, "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot ostype protection "+
		"reboot startdate startup tdf template tags"):
		return []string{"VM.Config.Options"}
	case isDisk(key) || among(name, "boot bootdisk vmstatestorage unused virtiofs"):
		return []string{"VM.Config.Disk"}
	case name == "net":
		return []string{"VM.Config.Network"}
	case name == "freeze":
		return []string{"VM.PowerMgmt"}
	case isCloudInitKey(key):
		return []string{"VM.Config.Cloudinit", "VM.Config.Network"}
	}
	return nil
}

// maySet checks the right to give a VM's key this value, or to take it away.
func (r *call) maySet(g *guest, key, value string) error {
	needed, mapped := vmPrivileges(key), strings.Contains(value, "mapping=")
	switch name := family(key); {
	case r.isRoot():
		return nil
	case needed == nil:
		return die("only root can set '%s' config", key)
	case name == "hostpci" && !mapped && value != "":
		return die("only root can set '%s' config for non-mapped devices", key)
	case name == "usb" && !mapped && value != "" && !strings.Contains(value, "spice"):
		return die("only root can set '%s' config for real devices", key)
	case name == "serial" && value != "socket" && value != "":
		return die("only root can modify '%s' config for real devices", key)
	case name == "net":
		return cmp.Or(r.requireOnGuest(needed...), r.mayUseBridge(g.split(key, value)))
	case name == "startup":
		return cmp.Or(r.requireOnGuest(needed...), r.require("/", "Sys.Modify"))
	case isDisk(key) && isCloudInitDrive(g.split(key, value)["file"]):
		return cmp.Or(r.requireOnGuest("VM.Config.CDROM"), r.requireOnGuest("VM.Config.Cloudinit"))
	case isDisk(key) && g.split(key, value)["media"] == "cdrom":
		return r.requireOnGuest("VM.Config.CDROM")
	}
	return r.requireOnGuest(needed...)
}

func checkSSHKeys(text string) error {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil {
			return die("SSH public key validation error")
		}
	}
	return nil
}

// prepareVM checks and normalises the settings that do not depend on the config.
func (r *call) prepareVM(g *guest, set map[string]string) error {
	for _, key := range sortedKeys(set) {
		var err error
		switch {
		case key == "sshkeys":
			text, _ := url.PathUnescape(set[key]) // what cannot be decoded holds no key
			err = checkSSHKeys(text)
		case key == "hookscript":
			if _, missing := r.findVolume(set[key], r.node); missing != nil {
				err = badParam(key, "script '%s' does not exist\n", set[key])
			}
		case family(key) == "net":
			set[key] = r.writeNIC(vm, g.split(key, set[key]))
		case isDisk(key):
			set[key], err = r.prepareDrive(key, g.split(key, set[key]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkFree fails if the id is taken.
func (r *call) checkFree(id int) error {
	if g := r.guests[id]; g != nil {
		return die("%s already exists on node '%s'", g, g.node.Name)
	}
	return nil
}

// reserve takes g's id with a config that holds only a lock, and starts the
// task that builds the guest. If that fails, the guest and its new disks go.
func (r *call) reserve(g *guest, taskKind string, id int, build func(*call) error) (reply, error) {
	unlock, err := r.lockGuest(g.kind, g.id)
	if err != nil {
		return nil, die("unable to create %s - %v", g, err)
	}
	if err := cmp.Or(r.checkFree(g.id), r.canFork()); err != nil {
		unlock()
		return nil, err
	}
	before := r.ownedVolumes(g.id, r.node)
	r.guests[g.id] = g
	return r.spawn(taskKind, fmt.Sprint(id), func(r *call) error {
		defer unlock()
		if err := build(r); err != nil {
			for _, v := range r.ownedVolumes(g.id, r.node) {
				if !slices.Contains(before, v) {
					v.remove(r.node)
				}
			}
			if r.guests[g.id] == g {
				delete(r.guests, g.id)
			}
			return err
		}
		g.pool = r.p["pool"]
		if r.on("ha-managed") {
			r.manage(g, map[string]string{"state": map[bool]string{true: "started", false: "stopped"}[r.on("start")]})
			return nil
		}
		r.autostart(g)
		return nil
	}).upid, nil
}

func (r *call) createVM() (reply, error) {
	g, set := r.newGuest(vm, r.vmid(), r.node, map[string]string{"lock": "create"}), r.settings(r.vmKeys)
	if err := cmp.Or(r.checkQuorum(), r.mayAllocate(g.id)); err != nil {
		return nil, err
	}
	if err := r.prepareVM(g, set); err != nil {
		return nil, err
	}
	for _, key := range sortedKeys(set) {
		// At creation, disks need only the rights on their storage.
		if err := r.maySet(g, key, set[key]); err != nil && !isDisk(key) {
			return nil, err
		}
	}
	if err := r.checkFree(g.id); err != nil {
		return nil, die("unable to create %s - %v", g, err)
	}
	return r.reserve(g, "qmcreate", g.id, func(r *call) error {
		if err := r.buildVM(g, set); err != nil {
			return die("unable to create %s - %v", g, err)
		}
		return nil
	})
}

func (r *call) buildVM(g *guest, set map[string]string) error {
	if err := r.work(); err != nil {
		return err
	}
	imported := map[string]bool{}
	for _, key := range sortedKeys(set) {
		if isDisk(key) {
			imported[key] = g.split(key, set[key])["import-from"] != ""
			var err error
			if set[key], err = r.makeDrive(g, key, set[key]); err != nil {
				return err
			}
		}
	}
	g.conf = map[string]string{
		"smbios1": "uuid=" + uuid.NewString(), "vmgenid": uuid.NewString(),
		"meta": fmt.Sprintf("creation-qemu=%s,ctime=%d", byVersion(r.opts.Version, "9.2.0", "10.0.2"), time.Now().Unix()),
	}
	for key, value := range set {
		g.set(key, value)
	}
	if !r.has("boot") {
		g.conf["boot"] = writeBootOrder(g.defaultBootOrder())
	}
	if strings.HasPrefix(g.conf["ostype"], "w") && !r.has("machine") {
		g.conf["machine"] = byVersion(r.opts.Version, "pc-i440fx-7.2", "pc-i440fx-10.0+pve1")
	}
	for _, a := range r.attachments(g, g.conf) {
		// An imported disk is left as it is, and cannot have linked clones.
		if g.isTemplate() && !imported[a.key] {
			g.convertDisk(a)
		}
	}
	return nil
}

// defaultBootOrder is the first disk, the first CD-ROM and the first NIC.
func (g *guest) defaultBootOrder() []string {
	var disk, cdrom, nic string
	for _, key := range slices.Concat(g.keysOf("ide"), g.keysOf("scsi"), g.keysOf("virtio"), g.keysOf("sata"), g.keysOf("net")) {
		switch {
		case !isDisk(key):
			nic = cmp.Or(nic, key)
		case g.parts(key)["media"] == "cdrom":
			cdrom = cmp.Or(cdrom, key)
		default:
			disk = cmp.Or(disk, key)
		}
	}
	return strings.Fields(disk + " " + cdrom + " " + nic)
}

func (r *call) updateVM(asTask bool) (reply, error) {
	blank := r.newGuest(vm, r.vmid(), r.node, nil)
	set, deleted, err := r.edits(blank)
	if err = cmp.Or(r.checkSkipLock(), err); err != nil {
		return nil, err
	}
	if err := r.prepareVM(blank, set); err != nil {
		return nil, err
	}
	unlock, err := r.lockGuest(vm, blank.id)
	if err != nil {
		return nil, err
	}
	g, err := r.load(vm)
	if err == nil {
		err = r.checkVMUpdate(g, set, deleted)
	}
	if err == nil && asTask {
		err = r.canFork()
	}
	if err != nil || !asTask {
		defer unlock()
		if err != nil {
			return nil, err
		}
		return nil, r.changeVM(g, set, deleted)
	}
	return r.linger(r.spawn("qmconfig", r.args["vmid"], func(r *call) error {
		defer unlock()
		if err := r.work(); err != nil {
			return err
		}
		return r.changeVM(g, set, deleted)
	}), "background_delay")
}

func (r *call) checkVMUpdate(g *guest, set map[string]string, deleted []string) error {
	keys := sortedKeys(set)
	// Cloud-init keys come last: they have the vaguer error, which names two privileges.
	slices.SortStableFunc(keys, func(a, b string) int { return bit(isCloudInitKey(a)) - bit(isCloudInitKey(b)) })
	for _, key := range keys {
		if err := cmp.Or(r.maySet(g, key, set[key]), r.maySet(g, key, cmp.Or(g.conf[key], set[key]))); err != nil {
			return err
		}
	}
	for _, key := range deleted {
		if err := r.maySet(g, key, g.conf[key]); err != nil {
			return err
		}
	}
	if r.checkDigest(g.digest()) != nil {
		return die("checksum mismatch (file change by other user?)")
	}
	return r.checkUnlocked(g)
}

// changeVM is not atomic: when a key fails, those before it stay pending.
func (r *call) changeVM(g *guest, set map[string]string, deleted []string) error {
	if err := r.checkWritable(g); err != nil {
		return err
	}
	if err := r.stageRemovals(g, deleted); err != nil {
		return err
	}
	for _, key := range sortedKeys(set) {
		value, err := r.vmValue(g, key, set)
		if err != nil {
			return err
		}
		r.stage(g, key, value)
		drive, order := g.split(key, value), g.wishedBootOrder()
		if drive["media"] == "cdrom" && !isCloudInitDrive(drive["file"]) && len(order) > 0 && !slices.Contains(order, key) && !r.has("boot") {
			g.pending["boot"] = writeBootOrder(append(order, key))
		}
	}
	return r.settle(g)
}

// vmValue returns what an update stores for key, and makes its disk.
func (r *call) vmValue(g *guest, key string, set map[string]string) (string, error) {
	value, wished := set[key], g.wished()
	switch {
	case key == "tags":
		return r.normalTags(value), nil
	case key == "cipassword" && !strings.HasPrefix(value, "$"):
		return "$5$" + rand.Text()[:8] + "$" + rand.Text(), nil
	case key == "boot":
		for _, device := range param.List(g.split(key, value)["order"]) {
			if wished[device] == "" && set[device] == "" {
				return "", die("invalid bootorder: device '%s' does not exist'", device)
			}
		}
	case isDisk(key):
		if at := g.cloudInitSlot(wished); at != "" && at != key && isCloudInitDrive(g.volumeOf(key, value)) {
			return "", die("%s - cloud-init drive is already attached at '%s'", key, at)
		}
		return r.makeDrive(g, key, value)
	}
	return value, nil
}
