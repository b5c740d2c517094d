//go:build linux || darwin || freebsd

package image

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func inodeOf(f *os.File) (uint64, error) {
	var st unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &st)
	return st.Ino, err
}

// nextData returns the first range from offset on that is not a hole. Where the
// file system cannot tell, that is the rest of the file.
func nextData(f *os.File, offset, size int64) (start, end int64) {
	start, err := f.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	}
	if err != nil {
		return offset, size
	}
	end, err = f.Seek(start, unix.SEEK_HOLE)
	if err != nil || end <= start {
		return start, size
	}
	return start, min(end, size)
}
