package sim

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// kind is the kind of a guest, as it is spelled in a path.
type kind string

const (
	vm        kind = "qemu"
	container kind = "lxc"
)

func (k kind) pick(forVM, forContainer string) string {
	if k == vm {
		return forVM
	}
	return forContainer
}

func (k kind) noun() string              { return k.pick("VM", "CT") }
func (k kind) task(action string) string { return k.pick("qm", "vz") + action }
func (k kind) path() string              { return " /nodes/{node}/" + string(k) + "/{vmid}" }

type guest struct {
	kind kind
	id   int
	node *node
	pool string
	// keys are the rules of this kind of guest's config.
	keys param.Set
	// conf is in force. pending waits to be set, and drops to be deleted; true
	// if the key's volume is to be destroyed.
	conf, pending map[string]string
	drops         map[string]bool
	// seeded is the cloud-init settings on the built-in drive.
	seeded    map[string]string
	snapshots []snapshot
	// rootKeys are the SSH keys that a container was created with.
	rootKeys string
	// boot is nil while the guest is stopped.
	boot  *boot
	boots int
}

type snapshot struct {
	name, description, parent string
	taken                     time.Time
}

func (c *Cluster) newGuest(k kind, id int, n *node, conf map[string]string) *guest {
	g := &guest{kind: k, id: id, node: n, keys: c.vmKeys, conf: conf, pending: map[string]string{}, drops: map[string]bool{}}
	if k == container {
		g.keys = c.ctKeys
	}
	return g
}

func (c *Cluster) sortedGuests() []*guest {
	return slices.SortedFunc(maps.Values(c.guests), func(a, b *guest) int { return a.id - b.id })
}

func (g *guest) String() string    { return fmt.Sprintf("%s %d", g.kind.noun(), g.id) }
func (g *guest) isTemplate() bool  { return g.conf["template"] == "1" }
func (g *guest) serviceID() string { return fmt.Sprintf("%s:%d", g.kind.pick("vm", "ct"), g.id) }

func (g *guest) name() string {
	return cmp.Or(g.conf["name"], g.conf["hostname"], g.kind.pick("VM ", "CT")+strconv.Itoa(g.id))
}

func (g *guest) memory() int64 {
	return int64(cmp.Or(atoi(strings.TrimPrefix(g.conf["memory"], "current=")), 512)) * mib
}

func (g *guest) copyKeys(to object, keys ...string) {
	for _, key := range keys {
		if value, ok := g.conf[key]; ok {
			to[key] = value
		}
	}
}

// split takes apart a value of key, which was validated on its way in.
func (g *guest) split(key, value string) map[string]string {
	rule, _ := g.keys.Find(key)
	values, err := rule.Keys.Split(value)
	if err != nil {
		return map[string]string{}
	}
	return values
}

func (g *guest) parts(key string) map[string]string { return g.split(key, g.conf[key]) }

// join writes a property string: lead, and then the other keys in order.
func join(lead string, values map[string]string, without ...string) string {
	for _, key := range sortedKeys(values) {
		if !slices.Contains(without, key) {
			lead += "," + key + "=" + values[key]
		}
	}
	return lead
}

// family is a key without its index: "scsi" for "scsi3".
func family(key string) string { return strings.TrimRight(key, "0123456789") }

func isDisk(key string) bool {
	return slices.Contains([]string{"ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "rootfs", "mp"}, family(key))
}

// volumeOf returns the volume id in a value of a disk or of unusedN.
func (g *guest) volumeOf(key, value string) string {
	if family(key) == "unused" {
		return value
	}
	if !isDisk(key) {
		return ""
	}
	parts := g.split(key, value)
	return cmp.Or(parts["file"], parts["volume"])
}

// attachment is a volume in a guest's config.
type attachment struct {
	key string
	*volume
	// medium is true for a CD-ROM other than the cloud-init drive.
	medium bool
}

// attachments returns the volumes in conf that exist.
func (c *Cluster) attachments(g *guest, conf map[string]string) []attachment {
	var list []attachment
	for _, key := range sortedKeys(conf) {
		if v, err := c.findVolume(g.volumeOf(key, conf[key]), g.node); err == nil {
			list = append(list, attachment{key: key, volume: v, medium: g.split(key, conf[key])["media"] == "cdrom" && !v.isCloudInit()})
		}
	}
	return list
}

// checkVolumes fails if a disk's volume is missing.
func (c *Cluster) checkVolumes(g *guest) error {
	for _, key := range sortedKeys(g.conf) {
		if id := g.volumeOf(key, g.conf[key]); isDisk(key) && strings.Contains(id, ":") && !strings.HasPrefix(id, "/") {
			if _, err := c.findVolume(id, g.node); err != nil {
				return err
			}
		}
	}
	return nil
}

// wished is the config with the pending changes applied.
func (g *guest) wished() map[string]string {
	conf := maps.Clone(g.conf)
	maps.Copy(conf, g.pending)
	for key := range g.drops {
		delete(conf, key)
	}
	return conf
}

func digest(values map[string]string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, values)))
}

func (g *guest) digest() string {
	return digest(map[string]string{"": fmt.Sprint(g.conf, g.pending, g.drops)})
}

const modifiedConfig = "detected modified configuration - file changed by other user? Try again."

func (r *call) checkDigest(current string) error {
	if r.has("digest") && r.p["digest"] != current {
		return die(modifiedConfig)
	}
	return nil
}

// load returns the guest in the path, if it is on the request's node.
func (r *call) load(k kind) (*guest, error) {
	if g := r.guests[r.vmid()]; g != nil && g.kind == k && g.node == r.node {
		return g, nil
	}
	return nil, die("Configuration file 'nodes/%s/%s/%d.conf' does not exist", r.node.Name, k.pick("qemu-server", "lxc"), r.vmid())
}

// locate is load, in the words of the calls that first ask whether a VM runs.
func (r *call) locate(k kind) (*guest, error) {
	g, err := r.load(k)
	if err != nil && k == vm {
		return nil, die("unable to find configuration file for VM %d on node '%s'", r.vmid(), r.node.Name)
	}
	return g, err
}

func withGuest(k kind, h func(*call, *guest) (reply, error)) handler {
	return func(r *call) (reply, error) {
		g, err := r.load(k)
		if err = cmp.Or(r.checkSkipLock(), err); err != nil {
			return nil, err
		}
		return h(r, g)
	}
}

func (c *Cluster) takeLock(id int) (unlock func()) {
	released := make(chan struct{})
	c.locks[id] = released
	return func() {
		if c.locks[id] == released {
			delete(c.locks, id)
			close(released)
		}
	}
}

// lockGuest takes the file lock of a guest, which has nothing to do with the
// lock key in its config. Calling unlock again does nothing.
func (r *call) lockGuest(k kind, id int) (unlock func(), err error) {
	timeout := die(k.pick("can't lock file '/var/lock/qemu-server/lock-%d.conf' - got timeout",
		"can't lock file '/run/lock/lxc/pve-config-%d.lock' - got timeout"), id)
	if r.strike(LockTimeout) {
		return nil, timeout
	}
	if r.locks[id] != nil {
		r.log("trying to acquire lock...")
		deadline := time.Now().Add(r.scaled(lockPatience))
		for r.locks[id] != nil {
			if released, err := r.await(r.locks[id], time.Until(deadline)); err != nil {
				return nil, err
			} else if !released && r.locks[id] != nil {
				return nil, timeout
			}
		}
		r.log(" OK")
	}
	return r.takeLock(id), nil
}

// locked runs change on the guest in the path under its file lock.
func (r *call) locked(k kind, change func(*guest) error) error {
	unlock, err := r.lockGuest(k, r.vmid())
	if err != nil {
		return err
	}
	defer unlock()
	g, err := r.load(k)
	if err != nil {
		return err
	}
	if err := r.checkUnlocked(g); err != nil {
		return err
	}
	return change(g)
}

// forkLocked starts a task that does its work under the guest's file lock.
func (r *call) forkLocked(k kind, taskKind string, change func(*call, *guest) error) (reply, error) {
	return r.fork(taskKind, r.args["vmid"], func(r *call) error {
		return r.locked(k, func(g *guest) error {
			if err := cmp.Or(r.checkWritable(g), r.work()); err != nil {
				return err
			}
			return change(r, g)
		})
	})
}

func (r *call) checkUnlocked(g *guest) error {
	if lock := g.conf["lock"]; lock != "" && !r.on("skiplock") {
		return die("%s is locked (%s)", g.kind.noun(), lock)
	}
	return nil
}

// checkWritable fails as writing a config does without quorum.
func (r *call) checkWritable(g *guest) error {
	if !r.quorate() {
		return die("unable to open file '/etc/pve/nodes/%s/%s/%d.conf.tmp.1000' - Permission denied", g.node.Name, g.kind.pick("qemu-server", "lxc"), g.id)
	}
	return nil
}

func (g *guest) checkUnprotected(action string) error {
	if g.conf["protection"] == "1" {
		return die("%s - protection mode enabled", action)
	}
	return nil
}

func (c *Cluster) newMAC() string {
	return fmt.Sprintf("BC:24:11:%02X:%02X:%02X", c.random.IntN(256), c.random.IntN(256), c.random.IntN(256))
}

// writeNIC normalises a NIC, and gives it a MAC if it has none.
func (c *Cluster) writeNIC(k kind, nic map[string]string) string {
	if k == vm {
		return join(nic["model"]+"="+cmp.Or(nic["macaddr"], c.newMAC()), nic, "model", "macaddr")
	}
	nic["hwaddr"], nic["type"] = cmp.Or(nic["hwaddr"], c.newMAC()), "veth"
	return join("name="+nic["name"], nic, "name")
}

func (c *Cluster) normalTags(text string) string {
	style := properties(c.datacenter["tag-style"])
	if style["case-sensitive"] != "1" {
		text = strings.ToLower(text)
	}
	var tags []string
	for _, tag := range param.List(text) {
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	if style["ordering"] != "config" {
		slices.Sort(tags)
	}
	return strings.Join(tags, ";")
}

// set stores a value as it reads back from the config file.
func (g *guest) set(key, value string) {
	if key != "description" {
		g.conf[key] = cmp.Or(value, " ")
		return
	}
	if g.kind == vm {
		value = strings.TrimRight(value, " \t\r\n")
	}
	if value == "" || value == "0" {
		delete(g.conf, key)
		return
	}
	g.conf[key] = strings.TrimRight(value, "\n") + g.kind.pick("", "\n")
}

func timestamp() string { return time.Now().Format(time.DateTime) }
