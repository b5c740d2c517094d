package doctor

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/wording"
)

// checkGroup explains a lack of the libvirt group, and reports whether that is the matter.
func (h *host) checkGroup(severity Severity, effect string) bool {
	group, errGroup := user.LookupGroup("libvirt")
	me, errUser := user.Current()
	active, errActive := os.Getgroups()
	if errGroup != nil || errUser != nil || errActive != nil {
		return false
	}
	if gid, _ := strconv.Atoi(group.Gid); slices.Contains(append(active, os.Getegid()), gid) {
		return false
	}
	if listed, _ := me.GroupIds(); slices.Contains(listed, group.Gid) {
		h.add(severity, LibvirtGroup, h.at, fmt.Sprintf("%s: %s was added to the libvirt group after this login began.", effect, me.Username),
			"Log out and in again, or run `newgrp libvirt` in this shell.")
	} else {
		h.add(severity, LibvirtGroup, h.at, fmt.Sprintf("%s: %s is not in the libvirt group.", effect, me.Username),
			fmt.Sprintf("Run `sudo usermod -aG libvirt %s`, then log out and in again.", me.Username))
	}
	return true
}

// account is a user, as file permissions see one.
type account struct {
	name   string
	uid    uint32
	groups []uint32
}

// qemuAccount reads libvirt's label for QEMU's user, such as "+64055:+64055".
func qemuAccount(label string) (a account, ok bool) {
	var gid uint32
	if _, err := fmt.Sscanf(label, "+%d:+%d", &a.uid, &gid); err != nil {
		return a, false
	}
	a.name, a.groups = fmt.Sprint(a.uid), []uint32{gid}
	if u, err := user.LookupId(a.name); err == nil {
		a.name = u.Username
		ids, _ := u.GroupIds()
		for _, id := range ids {
			if n, err := strconv.ParseUint(id, 10, 32); err == nil {
				a.groups = append(a.groups, uint32(n))
			}
		}
	}
	return a, true
}

// checkTraversal finds the directories that keep QEMU from a pool. libvirt gives
// QEMU each disk as a machine starts, but none of the way there.
func (d daemon) checkTraversal(pool string, at project.Position, paths ...string) {
	qemu, ok := qemuAccount(d.Labels["dac"])
	if !ok || qemu.uid == 0 {
		return
	}
	var closed []string
	for _, dir := range paths {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if rights, ok := rightsOn(d.local(dir)); ok && !rights.letsSearch(qemu) {
				closed = append(closed, wording.ShellWord(dir))
			}
		}
	}
	if closed = slices.Compact(slices.Sorted(slices.Values(closed))); closed != nil {
		d.add(Error, PoolPermissions, at,
			fmt.Sprintf(`QEMU runs as %s, who may not enter %s, so a machine with a disk in pool %q fails to start with "Permission denied".`, qemu.name, strings.Join(closed, " or "), pool),
			fmt.Sprintf("Run `sudo setfacl -m u:%s:x %s`, or use a pool under %s.", qemu.name, strings.Join(closed, " "), imagesDir))
	}
}

// fileRights is who may use a file.
type fileRights struct {
	uid, gid uint32
	mode     fs.FileMode
	// acl is its access control list, as Linux stores one.
	acl []byte
}

// The tags of an access control list's entries.
const (
	aclUser       = 0x02
	aclOwnerGroup = 0x04
	aclGroup      = 0x08
)

// letsSearch follows the order of acl(5). With a list, the mode's group bits are its mask.
func (r fileRights) letsSearch(a account) bool {
	if a.uid == r.uid {
		return r.mode&0o100 != 0
	}
	const header, entrySize = 4, 8
	inGroup := slices.Contains(a.groups, r.gid)
	matched, allowed := inGroup, inGroup && len(r.acl) <= header
	for entry := range slices.Chunk(r.acl[min(header, len(r.acl)):], entrySize) {
		if len(entry) < entrySize {
			break
		}
		switch tag, search, id := binary.LittleEndian.Uint16(entry), entry[2]&1 != 0, binary.LittleEndian.Uint32(entry[4:]); {
		case tag == aclUser && id == a.uid:
			return search && r.mode&0o010 != 0
		case tag == aclOwnerGroup && inGroup, tag == aclGroup && slices.Contains(a.groups, id):
			matched, allowed = true, allowed || search
		}
	}
	if matched {
		return allowed && r.mode&0o010 != 0
	}
	return r.mode&0o001 != 0
}
