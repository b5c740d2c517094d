package doctor

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

func rightsOn(path string) (fileRights, bool) {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return fileRights{}, false
	}
	return fileRights{uid: info.Uid, gid: info.Gid, mode: fs.FileMode(info.Mode).Perm(), acl: attribute(path, "system.posix_acl_access")}, true
}

// attribute returns an extended attribute of a file, or nil.
func attribute(path, name string) []byte {
	const largest = 64 << 10
	value := make([]byte, largest)
	n, err := unix.Getxattr(path, name, value)
	if err != nil {
		return nil
	}
	return value[:n]
}
